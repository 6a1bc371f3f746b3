"""`--status` and `--cancel`: looking at a sweep that was launched earlier, and ending it."""

import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.run_files import RECORD
from cleanjax.benchmark.plan.sweep_run import UNDER_WAY, LaunchStatus, SweepRun, recorded_runs
from cleanjax.benchmark.runners.board import Board, tally
from cleanjax.benchmark.runners.processes import left_behind, still_there
from cleanjax.benchmark.runners.slurm.client import SlurmJob, scancel
from cleanjax.benchmark.runners.slurm.jobs import ask_to_stop, live_jobs
from cleanjax.benchmark.runners.slurm.watch import QueuePoller
from cleanjax.benchmark.runners.sweep_folder import locked
from cleanjax.errors import RunError, UsageError
from cleanjax.process_tree import ProcessTree

NAP_SECONDS = 0.1
JOB_KILL_SECONDS = 20  # A job kills its own run after the grace period, and cannot once it is cancelled.
JOB_EXIT_SECONDS = 90  # SLURM kills a cancelled job after its KillWait, which is 30 s by default.


def existing_runs(sweep: Path) -> tuple[list[SweepRun], dict[SweepRun, SlurmJob]]:
    runs = recorded_runs(sweep)
    if not runs:
        raise UsageError(f"{sweep} is not a sweep's folder: it has no EXPERIMENT/RUN/{RECORD}")
    return runs, live_jobs(sweep, runs)


def show_status(sweep: Path) -> None:
    runs, jobs = existing_runs(sweep)
    for run in runs:
        if run.status is LaunchStatus.RUNNING and run not in jobs and not still_there(run.process):
            run.status = LaunchStatus.INTERRUPTED
    board = Board(runs)
    for run in sorted(runs, key=board.rank):
        board.say(board.line(run) + (f"  job {jobs[run]}" if run in jobs else ""))
    board.say(tally(runs))


def cancel(sweep: Path, grace_seconds: float | None) -> None:
    """Ends the sweep's SLURM jobs, and the runs that a killed launcher left. They may save first."""
    runs, jobs = existing_runs(sweep)
    strays = {run: found for run in runs if run not in jobs and (found := left_behind(run))}
    trees = [tree for found in strays.values() for tree in found]
    stopping = [*jobs, *strays]
    grace = grace_seconds or max((run.grace_seconds or SweepOptions.grace_seconds for run in stopping), default=0)
    board = Board(stopping)

    with locked(sweep, advice="stop it with Ctrl-C or kill, which ends its runs") if strays else nullcontext():
        ask_to_stop(jobs)
        for tree in trees:
            tree.send(signal.SIGTERM)
        if stopping:
            board.say(f"Waiting up to {grace:g} s for {len(stopping)} to save.")
        jobs = wait_for_exit(jobs, trees, grace, board)
        for tree in trees:
            tree.kill()
        jobs = wait_for_exit(jobs, trees, JOB_KILL_SECONDS, board)
        scancel(jobs.values())
        if jobs := wait_for_exit(jobs, trees, JOB_EXIT_SECONDS, board):
            raise RunError(f"SLURM still lists these cancelled jobs: {', '.join(map(str, jobs.values()))}")
        for run in stopping:
            run.reload()
            if run.status in UNDER_WAY:
                run.settle(LaunchStatus.INTERRUPTED)
    board.say(f"Stopped {len(stopping)} of {len(runs)} runs.")


def wait_for_exit(
    jobs: Mapping[SweepRun, SlurmJob], trees: Sequence[ProcessTree], seconds: float, board: Board
) -> dict[SweepRun, SlurmJob]:
    """Returns the jobs that are left."""
    left, poller, deadline = dict(jobs), QueuePoller(board, 0), time.monotonic() + seconds
    # Every tree is looked at every time, so that each learns of its new descendants.
    while ([tree for tree in trees if tree.survivors()] or left) and time.monotonic() < deadline:
        time.sleep(NAP_SECONDS)
        for run in poller.departed(left):
            del left[run]
    return left
