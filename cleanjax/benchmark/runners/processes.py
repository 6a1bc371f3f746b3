"""Finding a run's processes again, and ending all of them."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress

import psutil

from cleanjax.benchmark.plan.sweep_run import SweepRun


def identify(pid: int) -> list[float]:
    """Ids are reused, so a process is known by its start time too."""
    return [pid, psutil.Process(pid).create_time()]


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def still_there(identity: Sequence[float] | None) -> bool:
    if identity:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(identity[0]))
            return abs(process.create_time() - identity[1]) < 2 and is_alive(process)
    return False


class SessionTree:
    """A process that leads its own session, and its descendants, in that session or not."""

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self.members: set[psutil.Process] = set()
        with suppress(psutil.NoSuchProcess):
            self.members.add(psutil.Process(leader))

    def survivors(self) -> set[psutil.Process]:
        """Remembers the descendants, since nothing leads to them once their parent has gone."""
        alive = set(filter(is_alive, self.members))
        self.members = set()
        for process in sorted(alive, key=psutil.Process.create_time):
            if process not in self.members:
                with suppress(psutil.NoSuchProcess):
                    self.members |= {process, *process.children(recursive=True)}
        return self.members

    def send(self, signum: int) -> None:
        self.survivors()
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies.
            os.killpg(self.leader, signum)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        for process in self.members:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def left_behind(run: SweepRun) -> list[SessionTree]:
    """The run's process and its followers, if they are on this machine. They outlive a killed launcher."""
    return [SessionTree(int(each[0])) for each in (run.process, *run.follower_processes) if each and still_there(each)]
