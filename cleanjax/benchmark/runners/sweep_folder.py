"""A sweep's folder: what is already done there, and how the rest gets done."""

import os
import shlex
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import filelock

from cleanjax.benchmark.plan.commands import entry_points, fingerprint
from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.sweep_run import FINISHED, LOG, RECORD, LaunchStatus, SweepRun, outrun, recorded_runs
from cleanjax.benchmark.runners.attempt import executable, live_process
from cleanjax.benchmark.runners.board import Board, tally
from cleanjax.benchmark.runners.scheduler import Scheduler
from cleanjax.benchmark.runners.slurm import jobs as slurm
from cleanjax.errors import UsageError


@contextmanager
def locked(sweep: Path) -> Iterator[None]:
    lock = filelock.FileLock(sweep / ".lock", blocking=False)
    try:
        sweep.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(f"another launcher is using {sweep}; stop it, or choose another --name") from None
    except OSError as error:
        raise UsageError(f"cannot use {sweep} as the sweep's folder: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def check_programs(runs: Sequence[SweepRun]) -> None:
    programs = {(executable(run.command)[0], run.env_vars.get("PATH")) for run in runs}
    if missing := sorted(program for program, path in programs if not shutil.which(program, path=path)):
        raise UsageError(*(f"{program} is not a program that can be run" for program in missing))


def check_code(sweep: Path, runs: Sequence[SweepRun]) -> None:
    """A run that failed and left nothing of its own is no result, so new code may simply start it again."""
    current = cache(fingerprint)
    stale = [
        run
        for run in runs
        if run.code_hash not in (None, current(entry_points(run.command)))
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
    jobs = slurm.live_jobs(sweep, [run for run in runs if run.status not in FINISHED])
    if jobs and options.runner != "slurm":
        raise UsageError(f"{len(jobs)} of these runs are on SLURM; end them with {flag_for('cancel', sweep)}")
    if any(map(live_process, (run for run in runs if run not in jobs))):
        raise UsageError(f"an earlier launcher left runs going; end them with {flag_for('cancel', sweep)}")
    if not options.allow_changed_code:
        check_code(sweep, runs)

    to_start = [run for run in runs if run.status not in FINISHED and run not in jobs]
    for run in to_start:
        run.status, run.process = LaunchStatus.PENDING, None
        run.folder.mkdir(parents=True, exist_ok=True)
        run.save()
    if options.stop_on_success:
        mark_outrun([run for run in runs if run not in jobs])
        to_start = [run for run in to_start if run.status is LaunchStatus.PENDING]

    print(f"{sweep}: {tally(runs)}", flush=True)
    with Board(runs) as board:
        if options.runner == "slurm":
            jobs |= slurm.submit(sweep, to_start, options)
            if jobs:
                status, cancel = flag_for("status", sweep), flag_for("cancel", sweep)
                board.say(f"{len(jobs)} on SLURM, until they end or you give {cancel}. See also {status}")
            signum = None if options.slurm_detach else slurm.watch(sweep, jobs, board)
        else:
            signum = Scheduler(to_start, options, board).work()
        if options.stop_on_success and not (signum or options.slurm_detach):
            mark_outrun(runs)
    return signum


def mark_outrun(runs: Sequence[SweepRun]) -> None:
    for run in outrun(runs):
        run.status = LaunchStatus.STOPPED
        run.save()


def flag_for(action: str, sweep: Path) -> str:
    return f"--{action} {shlex.quote(str(sweep))}"


def existing_runs(sweep: Path) -> tuple[list[SweepRun], dict[SweepRun, str]]:
    runs = recorded_runs(sweep)
    if not runs:
        raise UsageError(f"{sweep} is not a sweep's folder: it has no EXPERIMENT/RUN/{RECORD}")
    return runs, slurm.live_jobs(sweep, [run for run in runs if run.status not in FINISHED])


def show_status(sweep: Path) -> None:
    runs, jobs = existing_runs(sweep)
    for run in runs:
        if run.status is LaunchStatus.RUNNING and run not in jobs and not live_process(run):
            run.status = LaunchStatus.INTERRUPTED
    board = Board(runs)
    for run in sorted(runs, key=board.rank):
        board.say(board.line(run) + (f"  job {jobs[run]}" if run in jobs else ""))
    board.say(tally(runs))


def cancel(sweep: Path) -> None:
    """Asks the sweep's SLURM jobs, and the runs that a killed launcher left, to save and exit."""
    runs, jobs = existing_runs(sweep)
    slurm.cancel(jobs)
    strays = [process for run in runs if run not in jobs and (process := live_process(run))]
    if strays:
        with locked(sweep):
            for process in strays:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
    print(f"Asked {len(jobs) + len(strays)} runs to stop.")
