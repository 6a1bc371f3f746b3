"""Population-based training (Jaderberg et al. 2017, arXiv 1711.09846), by Sample Factory's rule.

Every decision is a function of the scores on disk and of a generator seeded by the member's run, so a
launcher that starts again repeats its decisions and finds the same folders.
"""

import json
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from cleanjax.atomic_files import write_atomically
from cleanjax.benchmark.plan.commands import flags_of
from cleanjax.benchmark.plan.experiments import Experiment, Params
from cleanjax.benchmark.plan.run_files import read_ranking_score
from cleanjax.benchmark.plan.sweep_run import SweepRun, digest
from cleanjax.errors import UsageError

LINEAGE = "lineage.jsonl"


@dataclass(frozen=True)
class Member:
    experiment: Experiment
    population: str
    index: int
    params: Params
    run: SweepRun


@dataclass(frozen=True)
class Pbt:
    """Each set of an experiment's parameters is a member. Each environment and seed has a population."""

    mutate: Mapping[str, tuple[float, float]]
    """The parameters that may change, each with its lowest and highest value."""
    total_steps: int
    """Each member's steps over all generations, and the length of the one schedule."""
    period_steps: int = 1_250_000
    """The length of a generation."""
    start_steps: int = 5_000_000
    """The length of the first generation."""
    replace_fraction: float = 0.3
    """This share of the best stays as it is, and this share of the worst may copy one of them."""
    relative_gap: float = 0.1
    absolute_gap: float = 1e-6
    """A member copies another only if it trails by both gaps."""
    mutation_rate: float = 0.15
    """The chance that a parameter changes."""
    perturbation: tuple[float, float] = (1.1, 1.5)
    """The range of the factor by which it is multiplied or divided."""

    def __post_init__(self) -> None:
        checks = {
            "period_steps of at least 1": self.period_steps >= 1,
            f"start_steps ({self.start_steps:,}) between 1 and total_steps ({self.total_steps:,})": (
                1 <= self.start_steps < self.total_steps
            ),
            "a replace_fraction from 0 to 0.5": 0 <= self.replace_fraction <= 0.5,
            "a mutation_rate from 0 to 1": 0 <= self.mutation_rate <= 1,
            "a perturbation of (low, high), both 1 or more": 1 <= self.perturbation[0] <= self.perturbation[1],
            "mutate={name: (lowest, highest)}": isinstance(self.mutate, Mapping)
            and all(lowest <= highest for lowest, highest in self.mutate.values()),
        }
        if problems := [f"PBT needs {need}" for need, met in checks.items() if not met]:
            raise UsageError(*problems)

    @property
    def generations(self) -> int:
        """The last one also takes the steps that are left over."""
        return 1 + max(1, int((self.total_steps - self.start_steps) // self.period_steps))

    def first_step(self, generation: int) -> int:
        if generation == self.generations:
            return int(self.total_steps)
        return int(self.start_steps + (generation - 1) * self.period_steps) if generation else 0

    def founders(self, experiments: Sequence[Experiment], sweep: Path) -> list[Member]:
        members = []
        for experiment in experiments:
            populations = defaultdict(list)
            for params in experiment.params:
                if missing := [name for name in self.mutate if not isinstance(params.get(name), Real)]:
                    raise UsageError(f"PBT needs a number for {missing[0]} in {experiment.name}'s parameters")
                flags = flags_of(experiment.plan_run(sweep, params).command)
                name = "".join(f"{key}={flags[key]}," for key in ("env_id", "seed") if key in flags)
                populations[name].append(params)
            for name, population in populations.items():
                if len(population) < 2:
                    raise UsageError(f"PBT needs two or more members for each seed of {experiment.name}")
                members += [self.member(experiment, sweep, name, *each) for each in enumerate(population)]
        return members

    def member(
        self,
        experiment: Experiment,
        sweep: Path,
        population: str,
        index: int,
        params: Params,
        generation: int = 0,
        parent: SweepRun | None = None,
    ) -> Member:
        start, end = self.first_step(generation), self.first_step(generation + 1)
        flags = {
            **params,
            "seed": int(digest(population, index, generation), 16) % 2**31,
            "total-timesteps": end - start,
            "schedule-start": start,
            "schedule-length": int(self.total_steps),
            **({"init-from": parent.folder} if parent else {}),
        }
        title = f"{population}member={index},generation={generation}"
        return Member(experiment, population, index, params, experiment.plan_run(sweep, flags, title))

    def evolve(self, experiments: Sequence[Experiment], sweep: Path) -> Iterator[list[SweepRun]]:
        """Yields each generation's runs. The caller finishes them before it asks for the next."""
        members = self.founders(experiments, sweep)
        lineage: list[dict[str, Any]] = []
        for generation in range(1, self.generations):
            yield [member.run for member in members]
            populations: dict[tuple[Experiment, str], list[Member]] = defaultdict(list)
            for member in members:
                populations[member.experiment, member.population].append(member)
            members = []
            for population in populations.values():
                for child, entry in self.next_generation(population, sweep, generation):
                    members.append(child)
                    lineage.append(entry)
            write_atomically(sweep / LINEAGE, "".join(f"{json.dumps(entry)}\n" for entry in lineage).encode())
        yield [member.run for member in members]

    def next_generation(
        self, population: Sequence[Member], sweep: Path, generation: int
    ) -> Iterator[tuple[Member, dict[str, Any]]]:
        scores = [read_ranking_score(member.run.folder) for member in population]
        if unranked := scores.count(None):
            print(
                f"warning: {unranked} of {len(scores)} members have no score after generation {generation - 1}, "
                "and go on as they are. A generation must outlast an episode in every environment, "
                "or include an evaluation."
            )
        for member in population:
            rng = random.Random(f"{member.population}{member.index},{generation}")
            source, may_mutate = self.select(member.index, scores, rng)
            parent = population[source]
            params = self.mutated(parent.params, rng) if may_mutate else parent.params
            child = self.member(
                member.experiment, sweep, member.population, member.index, params, generation, parent.run
            )
            child.run.continues = member.run.folder.name
            entry = {
                "run": child.run.name,
                "generation": generation,
                "member": member.index,
                "previous_return": scores[member.index],
                "copied_member": None if parent is member else source,
                "init_from": parent.run.name,
                "settings": {name: float(params[name]) for name in self.mutate},
            }
            yield child, entry

    def select(self, index: int, scores: Sequence[float | None], rng: random.Random) -> tuple[int, bool]:
        """Whose weights and settings a member takes, and whether it then mutates."""
        known = {member: score for member, score in enumerate(scores) if score is not None}
        ranking = sorted(known, key=known.__getitem__, reverse=True)
        count = math.ceil(round(self.replace_fraction * len(ranking), 9))
        if index not in known or index in ranking[:count]:
            return index, False
        source = index
        if index in ranking[len(ranking) - count :]:
            leader = rng.choice(ranking[:count])
            if known[leader] - known[index] > max(self.absolute_gap, self.relative_gap * abs(known[leader])):
                source = leader
        return source, index != 0

    def mutated(self, params: Params, rng: random.Random) -> Params:
        changed = dict(params)
        for name, (lowest, highest) in self.mutate.items():
            if rng.random() < self.mutation_rate:
                value = params[name] * rng.uniform(*self.perturbation) ** rng.choice((-1, 1))
                value = min(max(value, lowest), highest)
                changed[name] = round(value) if isinstance(params[name], Integral) else float(f"{value:.4g}")
        return changed
