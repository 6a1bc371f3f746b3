"""A named sweep of experiments, with the signature of Sample Factory's run descriptions."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cleanjax.benchmark.plan.experiments import Experiment, check_plan_size
from cleanjax.benchmark.plan.pbt import Pbt
from cleanjax.benchmark.plan.sweep_run import SweepRun, safe_name
from cleanjax.errors import UsageError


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
        pbt: Pbt | None = None,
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

    def plan_runs(self, sweep: Path) -> list[SweepRun]:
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
