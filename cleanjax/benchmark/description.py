"""What to run, with the signatures of Sample Factory's run descriptions."""

import itertools
import json
import math
import random
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cleanjax.benchmark.runs import Run, run_folder, safe_name
from cleanjax.errors import UsageError

if TYPE_CHECKING:
    from cleanjax.benchmark.pbt import Pbt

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

    def plan_run(self, sweep: Path, params: Params, title: str | None = None) -> Run:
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
        return Run(folder, self.name, command, dict(self.env_vars))


class RunDescription:
    """A named sweep. Further keywords set defaults for the runner's flags, such as `slurm_nodes=4`."""

    def __init__(
        self,
        name: str,
        experiments: Iterable[Experiment],
        train_dir: str | Path | None = None,
        use_gpus: bool = True,
        experiments_per_gpu: int | None = None,
        max_parallel: int | None = None,
        pause_between_experiments: float | None = None,
        *,
        pbt: "Pbt | None" = None,
        **options: Any,
    ) -> None:
        self.name = str(name)
        self.experiments = list(experiments)
        self.pbt = pbt
        self.options = {
            "train_dir": train_dir,
            "experiments_per_gpu": experiments_per_gpu if use_gpus else None,
            "max_parallel": max_parallel,
            "pause_between": pause_between_experiments,
            **options,
        }
        if not self.experiments:
            raise UsageError(f"the run description {name} has no experiments")
        members = sum(len(experiment.params) for experiment in self.experiments)
        check_plan_size(members * (pbt.generations if pbt else 1))

    def plan_runs(self, sweep: Path) -> list[Run]:
        """Every run; under PBT, the first generation's."""
        if self.pbt:
            return [member.run for member in self.pbt.founders(self.experiments, sweep)]
        runs = [each.plan_run(sweep, params) for each in self.experiments for params in each.params]
        folder, count = Counter(run.folder for run in runs).most_common(1)[0]
        if count > 1:
            raise UsageError(f"the plan holds {folder.name} {count} times; give repeats different seeds")
        return runs

    def generate_experiments(self) -> Iterator[tuple[str, str, str, dict[str, str]]]:
        """Each run's quoted command, name, parent folder within `train_dir`, and environment variables."""
        for run in self.plan_runs(Path(safe_name(self.name))):
            yield shlex.join(run.command), run.folder.name, str(run.folder.parent), run.env_vars


def split_command(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot read the command {command!r}: {str(error).lower()}") from None


def as_text(value: Any) -> str:
    return json.dumps(value, default=lambda array: array.tolist()) if isinstance(value, dict) else str(value)
