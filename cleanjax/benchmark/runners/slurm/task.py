"""What a SLURM job runs: one run, in a pool of one, requeued if the time limit comes first."""

import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.sweep_run import FINISHED, LaunchStatus, SweepRun, flags_of, outrun, recorded_runs
from cleanjax.benchmark.runners.attempt import RunAttempt
from cleanjax.benchmark.runners.board import Board
from cleanjax.benchmark.runners.scheduler import Scheduler
from cleanjax.benchmark.runners.slurm import jobs as slurm

# `srun` would split the command at an argument that is a colon, so the command travels as one word.
EXEC_JSON = "import json, os, sys; command = json.loads(sys.argv[1]); os.execvp(command[0], command)"


class SrunAttempt(RunAttempt):
    """Starts the command once for each task of the job."""

    def launch_command(self, command: list[str]) -> list[str]:
        srun = ["srun", "--label", "--export=ALL"]
        if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # Some releases do not pass this on by themselves.
            srun.append(f"--cpus-per-task={cpus}")
        return [*srun, sys.executable, "-c", EXEC_JSON, json.dumps(command)]

    def send(self, signum: int) -> None:
        # `srun` answers SIGTERM by killing its tasks, which would leave them no time to save.
        slurm.scancel("--signal=TERM", job_id())


def job_id() -> str:
    # SLURM_JOB_ID will not do: the last element's is that of the whole array.
    return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"


def main(plan_path: Path) -> int:
    plan = json.loads(plan_path.read_bytes())
    os.chdir(plan["cwd"])
    options = replace(SweepOptions(**plan["options"]), experiments_per_gpu=-1)  # SLURM hands out the GPUs.
    task = plan["tasks"][int(os.environ["SLURM_ARRAY_TASK_ID"])]
    run = SweepRun.load(Path(task["folder"]))
    run.env_vars = task["env_vars"]
    if run.status in FINISHED:
        return 0

    needs_srun = os.environ["SLURM_TASKS_PER_NODE"] != "1" or "distributed" in flags_of(run.command)
    signum = Scheduler([run], options, Board([run]), SrunAttempt if needs_srun else RunAttempt).work()

    if signum == signal.SIGUSR1 and run.status not in (*FINISHED, LaunchStatus.FAILED):
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) < options.slurm_max_requeues:
            run.status = LaunchStatus.PENDING
            run.save()
            slurm.call("scontrol", "requeue", job_id())
        else:
            run.add_to_log(f"not requeued: --slurm-max-requeues is {options.slurm_max_requeues}")
    elif run.status is LaunchStatus.TARGET_REACHED and options.stop_on_success:
        sweep = run.folder.parents[1]
        siblings = [other for other in outrun(recorded_runs(sweep)) if other.family == run.family]
        slurm.cancel(slurm.live_jobs(sweep, siblings))
    return 0 if run.status in FINISHED else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
