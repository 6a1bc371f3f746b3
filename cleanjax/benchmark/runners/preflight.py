"""Checks that refuse a sweep before any of its runs has started, or has waited in a queue."""

import shutil
from collections.abc import Sequence

from cleanjax.benchmark.plan.sweep_run import SweepRun
from cleanjax.benchmark.runners.attempt import executable
from cleanjax.errors import UsageError


def check_programs(runs: Sequence[SweepRun]) -> None:
    programs = {(executable(run.command)[0], run.env_vars.get("PATH")) for run in runs}
    if missing := sorted(program for program, path in programs if not shutil.which(program, path=path)):
        raise UsageError(*(f"{program} is not a program that can be run" for program in missing))
