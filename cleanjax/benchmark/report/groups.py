"""Sorting runs into groups: the seeds of one variant on one environment."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cleanjax.benchmark.report.results import ReportedRun

# These change nothing that is learned.
INCIDENTAL = (
    *("run_dir", "fresh", "resume", "dry_run", "quiet", "allow_changed_code", "coordinator_address", "process_id"),
    *("track", "wandb_project_name", "wandb_entity", "capture_video", "save_model", "upload_model"),
    *("hf_entity", "hf_public", "log_frequency", "checkpoint_every_seconds", "stall_timeout"),
    *("eval_every", "eval_episodes", "eval_greedy"),
)


@dataclass(frozen=True)
class SeedGroup:
    label: str
    env_id: str
    runs: list[ReportedRun]

    @property
    def scored(self) -> list[ReportedRun]:
        return [run for run in self.runs if run.score is not None]

    @property
    def scores(self) -> np.ndarray:
        return np.array([run.score for run in self.scored], dtype=float)


def defining_settings(run: ReportedRun) -> dict[str, str]:
    return {name: value for name, value in run.settings.items() if name.removeprefix("no_") not in INCIDENTAL}


def without_repeats(runs: Sequence[ReportedRun]) -> list[ReportedRun]:
    """A seed that was run twice is no new evidence, and would narrow the intervals. Its last run counts."""

    def identity(run: ReportedRun) -> tuple[str, frozenset[tuple[str, str]]]:
        return run.experiment, frozenset(defining_settings(run).items())

    # The folders of repeats end in -2, -3 and so on.
    in_order = sorted(runs, key=lambda run: (len(run.folder.name), run.folder.name))
    seeded = [run for run in in_order if run.score is not None and "seed" in run.settings]
    last = {identity(run): run.folder for run in seeded}
    repeats = {run.folder: later for run in seeded if (later := last[identity(run)]) != run.folder}
    return [replace(run, repeated_by=repeats.get(run.folder)) for run in runs]


def distinguishing_settings(runs: Sequence[ReportedRun], ignored: Collection[str]) -> list[str]:
    """The settings that vary within an environment; between environments, defaults differ anyway."""
    by_env = defaultdict(list)
    for run in runs:
        by_env[run.env_id].append(defining_settings(run))
    varying = {
        name: None
        for variants in by_env.values()
        for name in dict.fromkeys(name for settings in variants for name in settings)
        if name != "code" and len({settings.get(name) for settings in variants}) > 1
    }
    # A user's own environment is part of a run's code, so each of them has a hash of its own.
    hashes = {(run.env_id if ":" in run.env_id else "", run.settings["code"]) for run in runs if "code" in run.settings}
    if len(hashes) > len(dict(hashes)):
        varying["code"] = None
    return [name for name in varying if name not in ("env_id", "seed", *ignored)]


def group_seeds(runs: Sequence[ReportedRun], ignored: Collection[str] = ()) -> list[SeedGroup]:
    experiments = defaultdict(list)
    for run in without_repeats(runs):
        experiments[run.experiment].append(run)
    groups = defaultdict(list)
    for experiment, members in experiments.items():
        names = distinguishing_settings(members, ignored)
        for run in members:
            differences = (f"{name}={run.settings[name]}" for name in names if name in run.settings)
            groups[run.env_id, " ".join([experiment, *differences])].append(run)
    return sorted((SeedGroup(label, env_id, members) for (env_id, label), members in groups.items()), key=highest_first)


def highest_first(group: SeedGroup) -> tuple[str, float, str]:
    return group.env_id, -group.scores.mean() if group.scored else np.inf, group.label
