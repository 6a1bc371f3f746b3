"""`python -m cleanjax.benchmark`: the command line, and the run description that its flags stand for."""

import argparse
import importlib
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from cleanjax.benchmark.plan.commands import algorithm_of, entry_points, flags_of, hash_of, program_name
from cleanjax.benchmark.plan.description import RunDescription
from cleanjax.benchmark.plan.experiments import (
    Experiment,
    ParamGrid,
    check_plan_size,
    split_command,
)
from cleanjax.benchmark.plan.options import (
    SweepOptions,
    add_flag,
    add_runner_flags,
    at_least,
    comma_separated,
    suggestion,
)
from cleanjax.benchmark.plan.sweep_run import digest
from cleanjax.benchmark.runners.control import cancel, show_status
from cleanjax.benchmark.sweep import run
from cleanjax.benchmark.terminal import plain_exit
from cleanjax.errors import UsageError

DEFAULT_COMMANDS = ("python -m cleanjax.ppo_impala_atari", "python -m cleanjax.impala_atari")
DEFAULT_ENV_ID = "CartPole-v1"
DEFAULT_SEEDS = 3
PLAN_FLAGS = ("command", "env_ids", "num_seeds", "start_seed", "grid")


def main(argv: Sequence[str] | None = None) -> None:
    with plain_exit():
        args = parse_args(argv)
        if args.status:
            show_status(args.status)
        elif args.cancel:
            cancel(args.cancel, args.grace_seconds)
        elif exit_code := run(load_description(args.run) if args.run else describe(args), args):
            raise SystemExit(exit_code)


def parse_args(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cleanjax benchmark",
        usage="%(prog)s [--command COMMAND | --run MODULE | --status SWEEP | --cancel SWEEP] [flags]",
        description="Run any command over environments, seeds and settings, then report on it. "
        "The same command again skips what has finished and resumes the rest.",
        allow_abbrev=False,
    )
    plan = parser.add_argument_group("what to run")
    many = {"nargs": "+", "action": "extend"}
    add_flag(plan, "command", action="append", help="gets --env-id and --seed (default: PPO and IMPALA)")
    add_flag(plan, "env_ids", metavar="ID", help=f"the environments (default: {DEFAULT_ENV_ID})", **many)
    add_flag(plan, "num_seeds", metavar="N", type=at_least(1), help=f"seeds (default: {DEFAULT_SEEDS})")
    add_flag(plan, "start_seed", metavar="N", type=at_least(0), help="the first seed (default: 1)")
    add_flag(plan, "grid", metavar="NAME=A,B", help="flags to vary, in every combination", **many)
    add_flag(plan, "run", metavar="MODULE", help="in place of these, a module or file with a RUN_DESCRIPTION")
    earlier = parser.add_argument_group("an earlier sweep").add_mutually_exclusive_group()
    add_flag(earlier, "status", metavar="SWEEP", type=Path, help="list the runs in a sweep's folder")
    add_flag(earlier, "cancel", metavar="SWEEP", type=Path, help="let its runs save, and end them")
    add_runner_flags(parser)

    args, unknown = parser.parse_known_args(argv)
    if unknown:
        hint = suggestion(unknown[0].partition("=")[0], parser._option_string_actions)
        raise UsageError(f'unknown argument {unknown[0]}{hint or "."} A run\'s flags go in --command "..."')
    if args.run and any(getattr(args, name) is not None for name in PLAN_FLAGS):
        raise UsageError("--run takes the commands, environments, seeds and grid from its description")
    return args


def describe(args: argparse.Namespace) -> RunDescription:
    first_seed, seeds = 1 if args.start_seed is None else args.start_seed, args.num_seeds or DEFAULT_SEEDS
    check_plan_size(seeds)
    commands = [split_command(command) for command in args.command or DEFAULT_COMMANDS]
    if not all(commands):
        raise UsageError("--command is empty")
    experiments = []
    for command in commands:
        if "run_dir" in flags_of(command) and "cleanjax" in flags_of(command)["program"]:
            raise UsageError("--run-dir would put every run in one folder; use --train-dir and --name")
        env_ids = comma_separated(args.env_ids or flags_of(command).get("env_id", DEFAULT_ENV_ID))
        # In one-item tuples, these two are appended as CleanRL appends them: `--seed 1`.
        grid: dict[str, Sequence[object]] = {
            "env-id": [(env_id,) for env_id in env_ids],
            "seed": [(seed,) for seed in range(first_seed, first_seed + seeds)],
            **parse_grid(args.grid or ()),
        }
        params = ParamGrid(grid.items()).generate_params()
        experiments.append(Experiment(experiment_name(command, args), command, params))
    # As with a single run, other code or another command means another folder.
    identity = digest(commands, [hash_of(entry_points(command)) for command in commands])
    return RunDescription(f"{experiments[0].name if len(commands) == 1 else 'sweep'}-{identity}", experiments)


def parse_grid(entries: Sequence[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    taken = {"seed": "use --num-seeds and --start-seed", "env-id": "use --env-ids"}
    for entry in entries:
        name, _, values = entry.lstrip("-").partition("=")
        if not name or not all(values.split(",")):
            raise UsageError(f"--grid takes NAME=A,B, such as learning-rate=1e-4,3e-4, not {entry!r}")
        if advice := taken.get(name.replace("_", "-")):
            raise UsageError(f"--grid cannot vary {name} there: {advice}")
        taken[name.replace("_", "-")] = "give all its values at once"
        grid[name] = values.split(",")
    return grid


def experiment_name(command: Sequence[str], args: argparse.Namespace) -> str:
    script, algorithm = program_name(command), algorithm_of(command)
    if algorithm and args.name:
        # Release 0.1 named the folder after the program, and such a sweep goes on where it is.
        sweep = SweepOptions.resolve({}, args).sweep_folder(args.name)
        former = "cleanjax" if "cleanjax" in (Path(word).name for word in command[:3]) else script
        if (sweep / former).is_dir():
            return former
    return algorithm or script


def load_description(source: str) -> RunDescription:
    sys.path.insert(0, str(Path.cwd()))
    if source.endswith(".py") or "/" in source:
        if not Path(source).is_file():
            raise UsageError(f"--run: there is no file {source}")
        sys.path.insert(0, str(Path(source).absolute().parent))
        names = runpy.run_path(source)
    else:
        try:
            names = vars(importlib.import_module(source.lstrip(".")))
        except ModuleNotFoundError as error:
            raise UsageError(f"--run {source}: there is no module {error.name} in {Path.cwd()}") from None
    if not isinstance(names.get("RUN_DESCRIPTION"), RunDescription):
        raise UsageError(f"{source} must define RUN_DESCRIPTION, a cleanjax.benchmark.RunDescription")
    return names["RUN_DESCRIPTION"]
