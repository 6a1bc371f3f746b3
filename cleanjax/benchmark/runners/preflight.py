"""Checks that refuse a sweep before any of its runs has started, or has waited in a queue."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from cleanjax.benchmark.plan.commands import algorithm_of, flags_of, is_distributed, is_python, split_training_command
from cleanjax.benchmark.plan.run_files import parse_object
from cleanjax.benchmark.plan.sweep_run import SweepRun
from cleanjax.benchmark.runners.attempt import executable
from cleanjax.errors import UsageError

CHECK_SECONDS = 60
DRY_RUNS_MODULE = "cleanjax.benchmark.runners.dry_runs"
MOST_PROBLEMS = 10


def check_programs(runs: Sequence[SweepRun]) -> None:
    programs = {(executable(run.command)[0], run.env_vars.get("PATH")) for run in runs}
    if missing := sorted(program for program, path in programs if not shutil.which(program, path=path)):
        raise UsageError(*(f"{program} is not a program that can be run" for program in missing))


def check_settings(runs: Sequence[SweepRun], tasks: int | None) -> None:
    """Puts cleanjax's own commands through the trainer's checks, as `tasks` processes each, if that is known."""
    distinct = distinct_training_runs(runs)
    if tasks and tasks > 1 and (alone := [run for run in distinct if not is_distributed(run.command)]):
        raise UsageError(f"{alone[0].name}: the job has {tasks} tasks, so its command needs --distributed")

    batches = defaultdict(list)
    for run in distinct:
        python = executable(run.command)[0] if is_python(run.command[0]) else sys.executable
        batches[python, frozenset(run.env_vars.items())].append(run)
    deadline = time.monotonic() + CHECK_SECONDS
    problems: dict[str, SweepRun] = {}
    for (python, env_vars), batch in batches.items():
        for run, found in zip(batch, dry_run(batch, tasks, python, dict(env_vars), deadline), strict=False):
            problems |= {problem: run for problem in found if problem not in problems}
    if problems:
        raise UsageError(*[f"{run.name}: {problem}" for problem, run in problems.items()][:MOST_PROBLEMS])


def distinct_training_runs(runs: Sequence[SweepRun]) -> list[SweepRun]:
    """One of those that differ only in seed. Runs with a flag's first use of a value lead, in case time runs out."""
    seen: set[frozenset[tuple[str, str]]] = set()
    values: set[tuple[str, str]] = set()
    leading: list[SweepRun] = []
    others: list[SweepRun] = []
    for run in runs:
        settings = frozenset([*(flags_of(run.command) | {"seed": ""}).items(), *run.env_vars.items()])
        if settings not in seen and algorithm_of(run.command):
            seen.add(settings)
            (others if settings <= values else leading).append(run)
            values |= settings
    return leading + others


def dry_run(
    runs: Sequence[SweepRun], tasks: int | None, python: str, env_vars: Mapping[str, str], deadline: float
) -> list[list[str]]:
    """Each run's problems, as far as the checks got. One that breaks here may yet work on a compute node."""
    requests = []
    for algorithm, flags in filter(None, (split_training_command(run.command) for run in runs)):
        layout = is_distributed(flags) and "num_processes" not in flags_of(flags)
        requests.append((algorithm, [*flags, f"--num-processes={tasks or 1}"] if layout else flags))
    try:
        done = subprocess.run(
            [python, "-m", DRY_RUNS_MODULE],
            input=json.dumps(requests).encode(),
            env={**os.environ, **env_vars},
            capture_output=True,
            timeout=max(0, deadline - time.monotonic()),
        )
        output, cause = done.stdout, done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired as expired:
        output, cause = expired.stdout or b"", f"the checks stop after {CHECK_SECONDS} s"
    except OSError as error:
        output, cause = b"", str(error)
    answers = [answer["problems"] for answer in map(parse_object, output.splitlines()) if "problems" in answer]
    if len(answers) < len(runs):
        print(f"warning: {len(runs) - len(answers):,} of {len(runs):,} commands were not checked: {cause}")
    return answers
