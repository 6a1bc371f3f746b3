"""What a SLURM job runs: one run, which is requeued if the time limit comes first."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from cleanjax.benchmark.plan.commands import is_distributed
from cleanjax.benchmark.plan.options import SweepOptions
from cleanjax.benchmark.plan.sweep_run import FINISHED, LaunchStatus, SweepRun, outrun, recorded_runs
from cleanjax.benchmark.runners.attempt import RunAttempt
from cleanjax.benchmark.runners.board import Board
from cleanjax.benchmark.runners.scheduler import Scheduler
from cleanjax.benchmark.runners.slots import Slot
from cleanjax.benchmark.runners.slurm.client import SlurmError, SlurmJob, call, scancel
from cleanjax.benchmark.runners.slurm.jobs import ask_to_stop, live_jobs
from cleanjax.benchmark.terminal import plain_exit

# `srun` would split the command at an argument that is a colon, so the command travels as one word.
EXEC_JSON = "import json, os, sys; command = json.loads(sys.argv[1]); os.execvp(command[0], command)"
SRUN_KILL_SECONDS = 5


class SrunAttempt(RunAttempt):
    """Starts the command once for each task of the job."""

    def __init__(self, run: SweepRun, slot: Slot, options: SweepOptions, srun: list[str]) -> None:
        super().__init__(run, slot, options)
        self.srun = srun

    def launch_command(self, command: list[str]) -> list[str]:
        return [*self.srun, sys.executable, "-c", EXEC_JSON, json.dumps(command)]

    def send(self, signum: int) -> None:
        # `srun` answers SIGTERM by killing its tasks, which would leave them no time to save.
        try:
            scancel([this_job()], "--signal=TERM")
        except SlurmError as error:
            self.run.add_to_log(f"the run could not be asked to save: {error}")

    def kill(self) -> None:
        # The tasks are not this process's descendants, and a killed `srun` could not end them.
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(SRUN_KILL_SECONDS)
        super().kill()


def srun_command(template_binds_gpus: bool) -> list[str]:
    srun = ["srun", "--label", "--export=ALL"]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # Some releases do not pass this on by themselves.
        srun.append(f"--cpus-per-task={cpus}")
    if "SLURM_GPUS_PER_TASK" not in os.environ or template_binds_gpus:
        return srun
    # --gpus-per-task hides the other tasks' GPUs, and NCCL must see them (NVIDIA/nccl#1948).
    if "--tres-bind" in call("srun", "--help"):
        return [*srun, "--tres-bind=gres/gpu:none"]
    # In older releases --gpu-bind=none unsets CUDA_VISIBLE_DEVICES, which would show other jobs' GPUs too.
    return ["env", "-u", "SLURM_GPUS_PER_TASK", *srun]


def this_job() -> SlurmJob:
    # SLURM_JOB_ID will not do: the last element's is that of the whole array.
    return SlurmJob(f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}")


def main(plan_path: Path) -> int:
    plan = json.loads(plan_path.read_bytes())
    os.chdir(plan["cwd"])
    os.environ.pop("SLURM_CLUSTERS", None)  # It named the clusters to choose from; the job is on this one.
    options = replace(SweepOptions(**plan["options"]), experiments_per_gpu=-1)  # SLURM hands out the GPUs.
    task = plan["tasks"][int(os.environ["SLURM_ARRAY_TASK_ID"])]
    run = SweepRun.load(Path(task["folder"]))
    run.env_vars = task["env_vars"]
    if run.status in FINISHED:
        return 0

    if os.environ["SLURM_TASKS_PER_NODE"] != "1" or is_distributed(run.command):
        new_attempt = partial(SrunAttempt, srun=srun_command(plan["template_binds_gpus"]))
        signum = Scheduler([run], options, Board([run]), new_attempt).work()
    else:
        signum = Scheduler([run], options, Board([run])).work()

    if signum == signal.SIGUSR1 and run.status not in (*FINISHED, LaunchStatus.FAILED):
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) < options.slurm_max_requeues:
            run.settle(LaunchStatus.PENDING)
            call("scontrol", "requeue", this_job().id, tries=3)
        else:
            run.add_to_log(f"not requeued: --slurm-max-requeues is {options.slurm_max_requeues}")
    elif run.status is LaunchStatus.TARGET_REACHED and options.stop_on_success:
        sweep = run.folder.parents[1]
        ask_to_stop(live_jobs(sweep, [other for other in outrun(recorded_runs(sweep)) if other.family == run.family]))
    return 0 if run.status in FINISHED else 1


if __name__ == "__main__":
    with plain_exit():
        sys.exit(main(Path(sys.argv[1])))
