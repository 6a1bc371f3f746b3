"""Following a sweep's jobs from the launcher, until they leave the queue."""

import time
from collections.abc import Mapping
from pathlib import Path

from cleanjax.benchmark.plan.run_files import tail
from cleanjax.benchmark.plan.sweep_run import UNDER_WAY, LaunchStatus, SweepRun
from cleanjax.benchmark.runners.board import Board
from cleanjax.benchmark.runners.signals import caught_signals
from cleanjax.benchmark.runners.slurm.client import SlurmError, SlurmJob, queue_states
from cleanjax.benchmark.runners.slurm.jobs import job_log

RECORD_SECONDS, QUEUE_SECONDS = 1, 15


class QueuePoller:
    """The controller serves the whole cluster, so it is asked at ever longer intervals, up to `QUEUE_SECONDS`."""

    def __init__(self, board: Board, interval: float) -> None:
        self.board = board
        self.answering = True
        self.start_over(interval)

    def start_over(self, interval: float) -> None:
        self.interval, self.due = interval, time.monotonic() + interval

    def departed(self, jobs: Mapping[SweepRun, SlurmJob]) -> list[SweepRun]:
        """The runs whose job has left the queue; none if it is too early to ask, or there is no answer."""
        if time.monotonic() < self.due:
            return []
        try:
            queued = queue_states(jobs.values(), tries=1)
        except SlurmError as error:
            if self.answering:
                self.board.say(f"warning: {error}. Still watching.")
            self.answering = False
            self.start_over(QUEUE_SECONDS)
            return []
        self.answering = True
        self.start_over(min(max(2 * self.interval, RECORD_SECONDS), QUEUE_SECONDS))
        return [run for run, job in jobs.items() if job not in queued]


def watch(sweep: Path, submitted: Mapping[SweepRun, SlurmJob], board: Board) -> int | None:
    """Returns the signal that ended the watch, if any. The jobs go on."""
    jobs = dict(submitted)
    poller = QueuePoller(board, QUEUE_SECONDS)
    with caught_signals() as signals:
        while jobs and not signals:
            time.sleep(RECORD_SECONDS)
            # The queue comes first: a job writes its run's record before it leaves.
            departed = poller.departed(jobs)
            changed = [run for run in jobs if has_changed(run)]
            for run in changed:
                board.changed(run)
            for run in departed:
                job = jobs.pop(run)
                if run.status in UNDER_WAY:
                    record_lost_job(run, job_log(sweep, job))
                    board.changed(run)
            if changed and all(run.status not in UNDER_WAY for run in jobs):
                poller.start_over(0)
            board.refresh(run for run in jobs if run.status is LaunchStatus.RUNNING)
    return signals[0] if signals else None


def has_changed(run: SweepRun) -> bool:
    before = run.status
    run.reload()
    return run.status is not before


def record_lost_job(run: SweepRun, log: Path) -> None:
    run.add_to_log(f"SLURM ended the job before the run did. The end of {log}:")
    run.add_to_log(tail(log).decode(errors="replace"))
    run.exit_code = None
    run.settle(LaunchStatus.FAILED)
