"""A command and the parameters that it is run with, with Sample Factory's signatures."""

import itertools
import json
import math
import random
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cleanjax.benchmark.plan.sweep_run import SweepRun, run_folder
from cleanjax.errors import UsageError

MOST_RUNS = 100_000

Params = Mapping[str, Any]


def check_plan_size(runs: int) -> None:
    if runs > MOST_RUNS:
        raise UsageError(f"the plan has at least {runs:,} runs, and the limit is {MOST_RUNS:,}")


class ParamGrid:
    """Every combination of `[(name, values), ...]`. A tuple of names varies those names together."""

    def __init__(self, grid_tuples: Iterable[tuple[str | tuple[str, ...], Collection[Any]]]) -> None:
        self.grid = dict(grid_tuples)
        for name, values in self.grid.items():
            if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
                raise UsageError(f"the grid's {name} needs a list of one or more values, not {values!r}")

    def generate_params(self, randomize: bool = False) -> Iterator[dict[str, Any]]:
        check_plan_size(math.prod(map(len, self.grid.values())))
        combinations = list(itertools.product(*self.grid.values()))
        if randomize:
            random.shuffle(combinations)
        return map(self._named, combinations)

    def _named(self, combination: Sequence[Any]) -> dict[str, Any]:
        params: dict[str, Any] = {}
        for name, value in zip(self.grid, combination, strict=True):
            params.update({name: value} if isinstance(name, str) else zip(name, value, strict=True))
        return params


class Experiment:
    """A command, run once for each set of parameters. A string is split as a shell would split it."""

    def __init__(
        self,
        name: str,
        command: str | Sequence[Any] = (),
        params: Iterable[Params] = (),
        env_vars: Mapping[str, Any] | None = None,
        *,
        cmd: str | None = None,
        param_generator: Iterable[Params] | None = None,
    ) -> None:
        # The last two are Sample Factory's keywords for the same things.
        command, params = cmd or command, param_generator or params
        self.name = str(name)
        self.command = split_command(command) if isinstance(command, str) else list(map(str, command))
        if not self.command:
            raise UsageError(f"the experiment {name} has an empty command")
        self.params = list(itertools.islice(params, MOST_RUNS + 1)) or [{}]
        check_plan_size(len(self.params))
        self.env_vars = {key: str(value) for key, value in (env_vars or {}).items()}

    def plan_run(self, sweep: Path, params: Params, title: str | None = None) -> SweepRun:
        """A single value becomes `--name=value`, and a list `--name a b`."""
        command = list(self.command)
        titles = []
        for name, value in params.items():
            value = value.tolist() if getattr(value, "ndim", 0) else value
            many = isinstance(value, list | tuple)
            words = [as_text(item) for item in (value if many else [value])]
            command += [f"--{name}", *words] if many else [f"--{name}={words[0]}"]
            titles.append(f"{name}={'+'.join(words)}")
        folder = run_folder(sweep, self.name, title or ",".join(titles) or "run", command, self.env_vars)
        return SweepRun(folder, self.name, command, dict(self.env_vars))


def split_command(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot read the command {command!r}: {str(error).lower()}") from None


def as_text(value: Any) -> str:
    return json.dumps(value, default=lambda array: array.tolist()) if isinstance(value, dict) else str(value)
