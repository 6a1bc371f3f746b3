"""The SLURM runner: job arrays through `sbatch`, with one element for each run."""

import json
import math
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.run_files import parse_object, read_bytes, tail
from cleanjax.benchmark.plan.sweep_run import LaunchStatus, SweepRun
from cleanjax.benchmark.runners.board import Board
from cleanjax.benchmark.runners.scheduler import caught_signals
from cleanjax.errors import UsageError

FOLDER = "slurm"
ARRAYS = "arrays.jsonl"
LONGEST_ARRAY = 1000  # SLURM's default MaxArraySize allows this many.
RECORD_SECONDS, QUEUE_SECONDS = 1, 15
UNDER_WAY = (LaunchStatus.PENDING, LaunchStatus.RUNNING)


def call(*command: str) -> str:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise UsageError(f"{command[0]} is not installed; run this on a node of a SLURM cluster") from None
    if result.returncode:
        raise UsageError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def scancel(*arguments: str) -> None:
    # It fails if a job has just ended, which is no fault.
    subprocess.run(["scancel", "--quiet", *arguments], check=False)


def queued(*filters: str) -> set[str]:
    return set(call("squeue", "--me", "--array", "--noheader", "--format=%i", *filters).split())


def live_jobs(sweep: Path, runs: Sequence[SweepRun]) -> dict[SweepRun, str]:
    """The id of each run's job, if that is queued or running."""
    arrays = map(parse_object, read_bytes(sweep / FOLDER / ARRAYS).splitlines())
    newest = {name: f"{each['id']}_{i}" for each in arrays if each for i, name in enumerate(each["runs"])}
    jobs = {run: newest[run.name] for run in runs if run.name in newest}
    queue = queued() if jobs else set()
    return {run: job for run, job in jobs.items() if job in queue}


def script_head(options: SweepOptions) -> str:
    path = options.slurm_sbatch_template
    try:
        template = Path(path).read_text(encoding="utf-8") if path else ""
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read --slurm-sbatch-template: {error}") from None
    if placeholder := re.search(r"\$\{?CMD\b|\{\{\w+\}\}", template):
        raise UsageError(f"remove the line with {placeholder[0]} from {path}: the command is added at its end")
    return template if template.startswith("#!") else f"#!/bin/bash\n{template}"


def warning_seconds(options: SweepOptions) -> int:
    """How early the time limit is announced: time to save and requeue, but never most of a short job."""
    days, _, clock = (options.slurm_timeout or "0").rpartition("-")
    parts = clock.split(":")
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    limit = sum(int(n) * unit for n, unit in zip((days, *parts), (86400, *units), strict=False) if n.isdecimal())
    return round(min(options.grace_seconds + 10, limit / 4 or math.inf))


def sbatch_flags(sweep: Path, options: SweepOptions) -> list[str]:
    """Resources that are not asked for are left to the template and the cluster."""
    logs = str(sweep.absolute() / FOLDER)
    if "\\" in logs:
        raise UsageError(f"SLURM cannot write logs to a path with a backslash: {logs}")
    flags = {
        "job-name": sweep.name,
        "output": f"{logs.replace('%', '%%')}/%A_%a.out",
        "open-mode": "append",
        "signal": f"B:USR1@{warning_seconds(options)}",
        "partition": options.slurm_partition,
        "time": options.slurm_timeout,
        "nodes": options.slurm_nodes,
        "ntasks-per-node": options.slurm_tasks_per_node,
        "cpus-per-task": options.slurm_cpus_per_task,
        "gres": options.slurm_gpus_per_node and f"gpu:{options.slurm_gpus_per_node}",
    }
    return ["--parsable", "--requeue", *(f"--{name}={value}" for name, value in flags.items() if value)]


def submit(sweep: Path, runs: Sequence[SweepRun], options: SweepOptions) -> dict[SweepRun, str]:
    """Commands travel in a JSON file, so no shell ever reads them."""
    head, flags = script_head(options), sbatch_flags(sweep, options)
    folder = sweep.absolute() / FOLDER
    folder.mkdir(exist_ok=True)
    limit = f"%{options.max_parallel}" if options.max_parallel else ""
    jobs: dict[SweepRun, str] = {}
    after: list[str] = []
    for start in range(0, len(runs), LONGEST_ARRAY):
        array = runs[start : start + LONGEST_ARRAY]
        tasks = [{"folder": str(run.folder.absolute()), "env_vars": run.env_vars} for run in array]
        # Only its owner can read a temporary file, and this one holds environment variables.
        with tempfile.NamedTemporaryFile("w", dir=folder, prefix="job-", suffix=".json", delete=False) as plan:
            json.dump({"cwd": str(Path.cwd()), "options": asdict(options), "tasks": tasks}, plan)
        script = Path(plan.name).with_suffix(".sh")
        task = shlex.join([sys.executable, "-m", "cleanjax.benchmark.runners.slurm.task", plan.name])
        script.write_text(f"{head}\nexec {task}\n", encoding="utf-8")

        reply = call("sbatch", *flags, *after, f"--array=0-{len(array) - 1}{limit}", str(script))
        array_id = reply.split()[-1].partition(";")[0]
        with (folder / ARRAYS).open("a") as arrays:
            print(json.dumps({"id": array_id, "runs": [run.name for run in array]}), file=arrays)
        jobs |= {run: f"{array_id}_{index}" for index, run in enumerate(array)}
        after = [f"--dependency=afterany:{array_id}"] if limit else []
    return jobs


def watch(sweep: Path, jobs: dict[SweepRun, str], board: Board) -> int | None:
    """Follows the jobs until they leave the queue. A signal ends the watch, not the jobs."""
    jobs = dict(jobs)
    asked = time.monotonic()
    with caught_signals() as signals:
        while jobs and not signals:
            time.sleep(RECORD_SECONDS)
            # The controller serves the whole cluster, so it is asked rarely unless the end is near.
            left = []
            if time.monotonic() - asked > QUEUE_SECONDS or all(run.status not in UNDER_WAY for run in jobs):
                asked, live = time.monotonic(), live_jobs(sweep, list(jobs))
                left = [run for run in jobs if run not in live]
            for run in jobs:
                before = run.status
                run.reload()
                if run.status is not before:
                    board.changed(run)
            for run in left:
                job = jobs.pop(run)
                if run.status in UNDER_WAY:
                    record_lost_job(run, sweep / FOLDER / f"{job}.out")
                    board.changed(run)
            board.refresh(run for run in jobs if run.status is LaunchStatus.RUNNING)
    return signals[0] if signals else None


def record_lost_job(run: SweepRun, job_log: Path) -> None:
    run.add_to_log(f"SLURM ended the job before the run did. The end of {job_log}:")
    run.add_to_log(tail(job_log).decode(errors="replace"))
    run.status, run.exit_code = LaunchStatus.FAILED, None
    run.save()


def cancel(jobs: dict[SweepRun, str]) -> None:
    """Drops the jobs that wait, and lets those that run save first."""
    running = queued("--states=RUNNING") if jobs else set()
    if waiting := [job for job in jobs.values() if job not in running]:
        scancel(*waiting)
    if saving := [job for job in jobs.values() if job in running]:
        scancel("--batch", "--signal=TERM", *saving)
    for run in jobs:
        run.reload()
        if run.status is LaunchStatus.PENDING:
            run.status = LaunchStatus.INTERRUPTED
            run.save()
