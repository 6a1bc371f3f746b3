"""A sweep's jobs: submitting them, finding them again, and asking them to stop."""

import json
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.run_files import parse_object, read_bytes
from cleanjax.benchmark.plan.sweep_run import FINISHED, LaunchStatus, SweepRun
from cleanjax.benchmark.runners.slurm.client import SlurmError, SlurmJob, call, cluster_flags, queue_states, scancel
from cleanjax.benchmark.runners.slurm.job_script import JobScript
from cleanjax.errors import UsageError

FOLDER = "slurm"
ARRAYS = "arrays.jsonl"
LONGEST_ARRAY = 1000  # SLURM's default MaxArraySize allows this many.
TASK_MODULE = "cleanjax.benchmark.runners.slurm.task"


def live_jobs(sweep: Path, runs: Sequence[SweepRun]) -> dict[SweepRun, SlurmJob]:
    """Each unfinished run's job, if that is queued or running."""
    newest = {
        name: SlurmJob(f"{array['id']}_{index}", array.get("cluster"))
        for array in filter(None, map(parse_object, read_bytes(sweep / FOLDER / ARRAYS).splitlines()))
        for index, name in enumerate(array["runs"])
    }
    jobs = {run: newest[run.name] for run in runs if run.name in newest and run.status not in FINISHED}
    queued = queue_states(jobs.values())
    return {run: job for run, job in jobs.items() if job in queued}


def job_log(sweep: Path, job: SlurmJob) -> Path:
    return sweep / FOLDER / f"{job.id}.out"


def sbatch_flags(sweep: Path, script: JobScript) -> list[str]:
    logs = str(sweep.absolute() / FOLDER)
    if "\\" in logs:
        raise UsageError(f"SLURM cannot write logs to a path with a backslash: {logs}")
    flags = {"job-name": sweep.name, "output": f"{logs.replace('%', '%%')}/%A_%a.out", "open-mode": "append"}
    return ["--parsable", "--requeue", *(f"--{name}={value}" for name, value in (flags | script.flags).items())]


def write_script(folder: Path, script: JobScript, runs: Sequence[SweepRun], options: SweepOptions) -> Path:
    """Commands travel in JSON files, so no shell ever reads them."""
    plan = {
        "cwd": str(Path.cwd()),
        "options": asdict(options),
        "template_binds_gpus": "gpu-bind" in script.directives,
        "tasks": [{"folder": str(run.folder.absolute()), "env_vars": run.env_vars} for run in runs],
    }
    folder.mkdir(exist_ok=True)
    # Only its owner can read a temporary file, and this one holds environment variables.
    with tempfile.NamedTemporaryFile("w", dir=folder, prefix="job-", suffix=".json", delete=False) as file:
        json.dump(plan, file)
    path = Path(file.name).with_suffix(".sh")
    task = shlex.join([sys.executable, "-m", TASK_MODULE, file.name])
    path.write_text(f"{script.head}\nexec {task}\n", encoding="utf-8")
    return path


def submit(sweep: Path, runs: Sequence[SweepRun], options: SweepOptions) -> dict[SweepRun, SlurmJob]:
    script = JobScript.of(options)
    flags = sbatch_flags(sweep, script)
    folder = sweep.absolute() / FOLDER
    limit = f"%{options.max_parallel}" if options.max_parallel else ""
    jobs: dict[SweepRun, SlurmJob] = {}
    after: list[str] = []
    for start in range(0, len(runs), LONGEST_ARRAY):
        array = runs[start : start + LONGEST_ARRAY]
        path = write_script(folder, script, array, options)
        try:
            reply = call("sbatch", *flags, *after, f"--array=0-{len(array) - 1}{limit}", str(path))
        except SlurmError as error:
            raise UsageError(str(error)) from None
        # Under --clusters, the reply is `id;cluster`, and the id means nothing anywhere else.
        array_id, _, cluster = reply.split()[-1].partition(";")
        with (folder / ARRAYS).open("a") as arrays:
            record = {"id": array_id, "cluster": cluster or None, "runs": [run.name for run in array]}
            print(json.dumps(record), file=arrays)
        jobs |= {run: SlurmJob(f"{array_id}_{index}", cluster or None) for index, run in enumerate(array)}
        after = [f"--dependency=afterany:{array_id}", *cluster_flags(cluster)] if limit else []
    return jobs


def ask_to_stop(jobs: Mapping[SweepRun, SlurmJob]) -> None:
    """Drops the jobs that wait. Those that run give their run its grace period, and then kill it."""
    states = queue_states(jobs.values())
    scancel(job for job, state in states.items() if state != "RUNNING")
    scancel((job for job, state in states.items() if state == "RUNNING"), "--batch", "--signal=TERM")
    for run in jobs:
        run.reload()
        if run.status is LaunchStatus.PENDING:
            run.settle(LaunchStatus.INTERRUPTED)
