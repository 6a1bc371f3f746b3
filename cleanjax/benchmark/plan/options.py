"""How a sweep is run. A flag overrides the run description, which overrides the default."""

import argparse
import difflib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from cleanjax.benchmark.plan.sweep_run import safe_name
from cleanjax.errors import UsageError

FOLLOWERS = ("eval", "record")


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "1", "false", "no", "0"):
        raise argparse.ArgumentTypeError(f"expected True or False, not {text!r}")
    return text.lower() in ("true", "yes", "1")


def at_least(minimum: int, kind: type[int] | type[float] = int) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not minimum <= number < math.inf or kind(number) != number:
            noun = "a whole number" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"expected {noun}, {minimum} or more, not {text!r}")
        return kind(number)

    return parse


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"expected {' or '.join(choices)}, not {text!r}")
        return text

    return parse


def flag(default: Any, parse: Callable[[str], Any], help_text: str, *aliases: str) -> Any:
    return field(default=default, metadata={"parse": parse, "help": help_text, "aliases": aliases})


@dataclass(frozen=True)
class SweepOptions:
    train_dir: str = flag("sweeps", str, "where the sweep's folder goes")
    name: str | None = flag(None, str, "the name of the sweep's folder")
    runner: str = flag("processes", one_of("processes", "slurm"), "processes or slurm", "backend")
    max_parallel: int | None = flag(
        None, at_least(0), "runs at a time (1, or as many as fit the GPUs); 0 prints the commands", "workers"
    )
    dry_run: bool = flag(False, boolean, "print the commands and start nothing")
    smoke_test: bool = flag(False, boolean, "give every command --smoke-test, in a fresh folder")
    auto_tag: bool = flag(True, boolean, "add the git tag and commit to WANDB_TAGS")
    retries: int = flag(0, at_least(0), "how many times a failed run is started again")
    stop_on_success: bool = flag(False, boolean, "the first run to reach its target ends its siblings")
    allow_changed_code: bool = flag(False, boolean, "keep and resume runs that other code began")
    followers: tuple[str, ...] = flag((), one_of(*FOLLOWERS), "run eval, record or both beside each run")
    grace_seconds: float = flag(120, at_least(1, float), "how long a run has to save when it is stopped")
    report: bool = flag(True, boolean, "write a report at the end")

    pause_between: float = flag(0, at_least(0, float), "seconds between starts on this machine")
    share_cores: bool = flag(True, boolean, "pin each run to its own share of the cores")
    num_gpus: int | None = flag(None, at_least(0), "GPUs to fill (those in CUDA_VISIBLE_DEVICES, or 1)")
    experiments_per_gpu: int = flag(-1, at_least(-1), "runs on each GPU; -1 gives every run all GPUs")

    slurm_partition: str | None = flag(None, str, "the partition")
    slurm_timeout: str | None = flag(None, str, "the time limit, as sbatch reads it; runs then requeue")
    slurm_nodes: int | None = flag(None, at_least(1), "nodes for each run")
    slurm_tasks_per_node: int | None = flag(None, at_least(1), "a run's processes on each node")
    slurm_cpus_per_task: int | None = flag(None, at_least(1), "cores for each process")
    slurm_gpus_per_node: int | None = flag(None, at_least(0), "GPUs on each node", "slurm_gpus_per_job")
    slurm_sbatch_template: str | None = flag(
        None, str, "a file that begins the job script: #SBATCH lines and set-up", "slurm_template_path"
    )
    slurm_max_requeues: int = flag(100, at_least(0), "how many time limits a run may outlast")
    slurm_check: bool = flag(True, boolean, "check cleanjax's own commands before they are queued")
    slurm_detach: bool = flag(False, boolean, "submit the jobs and exit, without waiting")

    @classmethod
    def resolve(cls, described: Mapping[str, Any], args: argparse.Namespace) -> Self:
        known = {option.name: option for option in fields(cls)}
        typed = {name: value for name, value in vars(args).items() if name in known}
        values: dict[str, Any] = {}
        for name, value in (*described.items(), *typed.items()):
            if name not in known:
                raise UsageError(f"a run description has no option {name}{suggestion(name, known)}")
            if value is None:
                continue
            parse = known[name].metadata["parse"]
            try:
                many = known[name].default == ()
                values[name] = tuple(map(parse, comma_separated(value))) if many else parse(str(value))
            except argparse.ArgumentTypeError as error:
                raise UsageError(f"{dashed(name)}: {error}") from None
        return cls(**values)

    def sweep_folder(self, name: str) -> Path:
        return Path(self.train_dir).expanduser() / safe_name(name)


def comma_separated(words: str | Iterable[str]) -> list[str]:
    """Reads `a b`, `a,b` and `a, b` alike."""
    text = words if isinstance(words, str) else ",".join(words)
    return list(dict.fromkeys(word.strip() for word in text.split(",") if word.strip()))


def dashed(name: str) -> str:
    return "--" + name.replace("_", "-")


def suggestion(word: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def add_flag(group: Any, name: str, *aliases: str, help: str, **settings: Any) -> None:
    """Adds `--some-name`, and leaves its other spellings, such as `--some_name`, out of the help."""
    shown = [dashed(spelling) for spelling in (name, *aliases)]
    group.add_argument(*shown, dest=name, help=help, **settings)
    if underscored := [f"--{spelling}" for spelling in (name, *aliases) if "_" in spelling]:
        group.add_argument(*underscored, dest=name, help=argparse.SUPPRESS, **settings)


def add_runner_flags(parser: argparse.ArgumentParser) -> None:
    titles = {"train_dir": "the sweep", "pause_between": "on this machine", "slurm_partition": "on SLURM"}
    for option in fields(SweepOptions):
        if option.name in titles:
            group = parser.add_argument_group(titles[option.name])
        parse, help_text = option.metadata["parse"], option.metadata["help"]
        settings: dict[str, Any] = {"metavar": "X"}
        if parse is boolean:
            settings = {"nargs": "?", "const": True, "metavar": "BOOL"}
            negated = dict.fromkeys([dashed(f"no_{option.name}"), f"--no_{option.name}"])
            group.add_argument(*negated, dest=option.name, action="store_const", const=False, help=argparse.SUPPRESS)
        if option.default:
            help_text += f" (default: {option.default})"
        settings |= {"nargs": "*"} if option.default == () else {"type": parse}
        add_flag(group, option.name, *option.metadata["aliases"], help=help_text, **settings)


def runner_argparser() -> argparse.ArgumentParser:
    """The flags of `run(description, args)`. One that is not given is None."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--run", metavar="MODULE", help="a module or file that defines RUN_DESCRIPTION")
    add_runner_flags(parser)
    return parser
