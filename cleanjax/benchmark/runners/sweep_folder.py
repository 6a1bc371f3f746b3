"""A sweep's folder: what is already done there, and how the rest gets done."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import filelock

from cleanjax.benchmark.plan.commands import entry_points, hash_of, python_path
from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.run_files import RECORD
from cleanjax.benchmark.plan.sweep_run import FINISHED, LOG, LaunchStatus, SweepRun, outrun
from cleanjax.benchmark.runners.board import Board, tally
from cleanjax.benchmark.runners.preflight import check_settings
from cleanjax.benchmark.runners.processes import left_behind
from cleanjax.benchmark.runners.scheduler import Scheduler
from cleanjax.benchmark.runners.slurm.job_script import JobScript
from cleanjax.benchmark.runners.slurm.jobs import live_jobs, submit
from cleanjax.benchmark.runners.slurm.watch import watch
from cleanjax.errors import UsageError


@contextmanager
def locked(sweep: Path, advice: str = "stop it, or choose another --name") -> Iterator[None]:
    lock = filelock.FileLock(sweep / ".lock", blocking=False)
    try:
        sweep.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(f"another launcher is using {sweep}; {advice}") from None
    except OSError as error:
        raise UsageError(f"cannot use {sweep} as the sweep's folder: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def check_code(sweep: Path, runs: Sequence[SweepRun]) -> None:
    """A run that failed and left nothing of its own is no result, so new code may simply start it again."""
    current = cache(hash_of)
    stale = [
        run
        for run in runs
        if run.code_hash not in (None, current(entry_points(run.command), python_path(run.env_vars)))
        and (run.status in FINISHED or {path.name for path in run.folder.iterdir()} - {RECORD, LOG})
    ]
    if stale:
        raise UsageError(
            f"the code has changed since {len(stale)} of the runs in {sweep} began, such as {stale[0].name}. "
            "Choose another --name to start afresh, or keep them with --allow-changed-code"
        )


def execute(sweep: Path, runs: Sequence[SweepRun], options: SweepOptions) -> int | None:
    """Runs whatever has not finished. Returns the signal that cut that short, if any."""
    for run in runs:
        if (run.folder / RECORD).exists():
            run.reload()
    jobs = live_jobs(sweep, runs)
    if jobs and options.runner != "slurm":
        raise UsageError(f"{len(jobs)} of these runs are on SLURM; end them with {flag_for('cancel', sweep)}")
    if any(left_behind(run) for run in runs if run not in jobs):
        raise UsageError(f"an earlier launcher left runs going; end them with {flag_for('cancel', sweep)}")
    if not options.allow_changed_code:
        check_code(sweep, runs)

    to_start = [run for run in runs if run.status not in FINISHED and run not in jobs]
    if options.runner == "slurm" and options.slurm_check:
        check_settings(to_start, JobScript.of(options).tasks)
    for run in to_start:
        run.grace_seconds = options.grace_seconds
        run.settle(LaunchStatus.PENDING)
    if options.stop_on_success:
        mark_outrun([run for run in runs if run not in jobs])
        to_start = [run for run in to_start if run.status is LaunchStatus.PENDING]

    print(f"{sweep}: {tally(runs)}", flush=True)
    with Board(runs) as board:
        if options.runner == "slurm":
            jobs |= submit(sweep, to_start, options)
            if jobs:
                status, cancel = flag_for("status", sweep), flag_for("cancel", sweep)
                board.say(f"{len(jobs)} on SLURM, until they end or you give {cancel}. See also {status}")
            signum = None if options.slurm_detach else watch(sweep, jobs, board)
        else:
            signum = Scheduler(to_start, options, board).work()
        if options.stop_on_success and not (signum or options.slurm_detach):
            mark_outrun(runs)
    return signum


def mark_outrun(runs: Sequence[SweepRun]) -> None:
    for run in outrun(runs):
        run.settle(LaunchStatus.STOPPED)


def flag_for(action: str, sweep: Path) -> str:
    return f"--{action} {shlex.quote(str(sweep))}"
