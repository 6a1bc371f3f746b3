"""Finding a run's processes again."""

from collections.abc import Sequence
from contextlib import suppress

import psutil

from cleanjax.benchmark.plan.sweep_run import SweepRun
from cleanjax.process_tree import ProcessTree, is_alive


def identify(pid: int) -> list[float]:
    """Ids are reused, so a process is known by its start time too."""
    return [pid, psutil.Process(pid).create_time()]


def still_there(identity: Sequence[float] | None) -> bool:
    if identity:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(identity[0]))
            return abs(process.create_time() - identity[1]) < 2 and is_alive(process)
    return False


def left_behind(run: SweepRun) -> list[ProcessTree]:
    """The run's process and its followers, if they are on this machine. They outlive a killed launcher."""
    return [ProcessTree(int(each[0])) for each in (run.process, *run.follower_processes) if each and still_there(each)]
