"""From a run description to a finished sweep and its report."""

import argparse
import copy
import os
import shlex
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from cleanjax.benchmark.plan.description import RunDescription
from cleanjax.benchmark.plan.options import SweepOptions, comma_separated
from cleanjax.benchmark.plan.run_files import read_standing
from cleanjax.benchmark.plan.sweep_run import FINISHED, LaunchStatus, SweepRun, digest
from cleanjax.benchmark.runners.board import tally
from cleanjax.benchmark.runners.preflight import check_programs
from cleanjax.benchmark.runners.sweep_folder import execute, locked
from cleanjax.benchmark.terminal import plain_exit
from cleanjax.errors import UsageError


def run(description: RunDescription, args: argparse.Namespace) -> int:
    """Runs a sweep with the flags of `runner_argparser()`, and returns its exit status."""
    with plain_exit():
        options = SweepOptions.resolve(description.options, args)
        folder = options.sweep_folder(options.name or description.name)
        if options.smoke_test:
            description = smoke_tested(description)
            folder = folder if options.name else folder.with_name(f"{folder.name}-smoke-{digest(time.time_ns())}")
        runs = description.plan_runs(folder)
        if options.dry_run or options.max_parallel == 0:
            for each in runs:
                variables = (f"{key}={shlex.quote(value)}" for key, value in each.env_vars.items())
                print(*variables, shlex.join(each.command))
            return 0
        if options.slurm_detach and (description.pbt or options.runner != "slurm"):
            raise UsageError("--slurm-detach needs --runner slurm, and no PBT, which waits for each generation")
        if options.runner == "processes":
            check_programs(runs)
        with locked(folder):
            return run_locked(description, runs, folder, options)


def run_locked(description: RunDescription, runs: list[SweepRun], folder: Path, options: SweepOptions) -> int:
    tags = git_tags() if options.auto_tag else []
    started: list[SweepRun] = []
    for batch in description.pbt.evolve(description.experiments, folder) if description.pbt else [runs]:
        for each in batch:
            add_tags(each, tags)
        started += batch
        if signum := execute(folder, batch, options):
            print(f"{tally(batch)}. The same command goes on from here.")
            return 128 + signum
        if options.slurm_detach:
            return 0
        if unfinished := [each for each in batch if each.status not in (*FINISHED, LaunchStatus.STOPPED)]:
            break
        if description.pbt and options.stop_on_success and LaunchStatus.TARGET_REACHED in {r.status for r in batch}:
            break

    if options.report and any(read_standing(each.folder).episodic_return is not None for each in started):
        from cleanjax.benchmark.report.writing import write_report  # SciPy and Matplotlib are slow to import.

        write_report({each.folder: None for each in started}, folder / "report")
    for each in started:
        for follower in each.failed_followers:
            print(f"warning: the {follower} follower failed: {each.follower_log(follower)}")
    for each in unfinished:
        print(f"{each.status}: {each.log}")
    print(f"{folder}: {tally(started)}")
    return 1 if unfinished else 0


def smoke_tested(description: RunDescription) -> RunDescription:
    description = copy.deepcopy(description)
    for experiment in description.experiments:
        experiment.command.append("--smoke-test")
    return description


def git_tags() -> list[str]:
    """The newest tag and the commit of the working directory's repository, if there is one."""
    tags = []
    for flags in (["--tags", "--abbrev=0"], ["--tags", "--always", "--dirty"]):
        with suppress(FileNotFoundError):
            tags += subprocess.run(["git", "describe", *flags], capture_output=True, text=True).stdout.split()
    return tags


def add_tags(run: SweepRun, tags: list[str]) -> None:
    if tags:
        own = run.env_vars.get("WANDB_TAGS", os.environ.get("WANDB_TAGS", ""))
        run.env_vars["WANDB_TAGS"] = ",".join(comma_separated([own, *tags]))
