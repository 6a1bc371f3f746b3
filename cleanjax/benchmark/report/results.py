"""Run folders, read and sorted into groups of repeats."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cleanjax.benchmark.plan import run_files as progress
from cleanjax.benchmark.plan.commands import flags_of
from cleanjax.benchmark.plan.run_files import CONFIG, METRICS, RETURN, SUMMARY, Standing, number, read_object
from cleanjax.benchmark.plan.sweep_run import RECORD, SweepRun
from cleanjax.errors import UsageError

FINISHED = ("completed", "target_reached", "time_limit")
CURVE_POINTS = 400
# Runs that differ only in these are repeats of one experiment.
INCIDENTAL = (
    *("env_id", "seed", "run_dir", "coordinator_address", "process_id", "allow_changed_code"),
    *("track", "wandb_project_name", "wandb_entity", "capture_video", "save_model", "upload_model"),
    *("hf_entity", "log_frequency", "checkpoint_every_seconds", "stall_timeout"),
)


@dataclass(frozen=True)
class ReportedRun:
    folder: Path
    experiment: str
    settings: dict[str, str]
    status: str
    progress: Standing
    curve: np.ndarray
    """`[points, 3]`: steps, seconds and return."""
    continues: Path | None = None

    @property
    def env_id(self) -> str:
        return self.settings.get("env_id", "unknown")

    @property
    def score(self) -> float | None:
        """The final return, of a run that finished."""
        return self.progress.episodic_return if self.status in FINISHED else None


@dataclass(frozen=True)
class SeedGroup:
    """The repeats of one variant on one environment."""

    label: str
    env_id: str
    results: list[ReportedRun]

    @property
    def scored(self) -> list[ReportedRun]:
        return [result for result in self.results if result.score is not None]

    @property
    def scores(self) -> np.ndarray:
        return np.array([result.score for result in self.scored], dtype=float)


def find_runs(root: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(root):
        if {RECORD, METRICS, SUMMARY} & set(files) or (
            CONFIG in files and "algorithm" in read_object(Path(folder, CONFIG))
        ):
            subfolders.clear()
            yield Path(folder)
        subfolders.sort()


def read_curve(folder: Path) -> np.ndarray:
    """The return is a running mean already, so an even sample of the log points draws the same line."""
    lines = progress.read_bytes(folder / METRICS).splitlines()
    stride = max(1, len(lines) // CURVE_POINTS)
    points = map(progress.parse_object, [*lines[:-2:stride], *lines[-2:]])
    rows = [[number(point.get(key)) for key in ("global_step", "wall_seconds", RETURN)] for point in points]
    return np.array(rows, dtype=float).reshape(-1, 3)


def read_result(folder: Path) -> ReportedRun:
    """A sweep's run is known by its command, which it has even if it never started."""
    config, summary = read_object(folder / CONFIG), read_object(folder / SUMMARY)
    resolved = config["settings"] if isinstance(config.get("settings"), dict) else {}
    settings = {name: str(value) for name, value in resolved.items()}
    experiment = str(resolved.get("exp_name") or config.get("algorithm") or "run")
    settings |= {"algorithm": str(config.get("algorithm")), "code": str(config.get("code_hash"))[:8]}
    status = str(summary.get("status", "damaged" if (folder / SUMMARY).exists() else "unfinished"))
    continues = None
    if (folder / RECORD).exists():
        try:
            run = SweepRun.load(folder)
        except UsageError:
            status = "damaged"
        else:
            env_id = {"env_id": settings["env_id"]} if "env_id" in settings else {}
            code = {"code": run.code_hash[:8]} if run.code_hash else {}
            experiment, status, settings = run.experiment, run.status, flags_of(run.command) | env_id | code
            continues = folder.parent / run.continues if run.continues else None
    return ReportedRun(
        folder, experiment, settings, status, progress.read_standing(folder), read_curve(folder), continues
    )


def join_generations(results: Sequence[ReportedRun]) -> list[ReportedRun]:
    """A PBT member's generations count as one run, known by the settings with which it began."""
    by_folder = {result.folder: result for result in results}
    continued = {result.continues for result in results}
    joined = []
    for result in results:
        if result.folder in continued:
            continue
        while result.continues in by_folder:
            before = by_folder[result.continues]
            steps, seconds = before.progress.steps or 0, before.progress.seconds or 0
            totals = result.progress._replace(
                steps=steps + (result.progress.steps or 0), seconds=seconds + (result.progress.seconds or 0)
            )
            curve = np.concatenate([before.curve, result.curve + np.array([steps, seconds, 0])])
            result = replace(before, folder=result.folder, status=result.status, progress=totals, curve=curve)
        joined.append(result)
    return joined


def distinguishing_settings(results: Sequence[ReportedRun], ignored: Collection[str]) -> list[str]:
    """The settings that vary within an environment; between environments, defaults differ anyway."""
    by_env = defaultdict(list)
    for result in results:
        by_env[result.env_id].append(result.settings)
    varying = {
        name: None
        for runs in by_env.values()
        for name in dict.fromkeys(name for settings in runs for name in settings)
        if name != "code" and len({settings.get(name) for settings in runs}) > 1
    }
    if len({result.settings["code"] for result in results if "code" in result.settings}) > 1:
        varying["code"] = None
    return [name for name in varying if name not in (*INCIDENTAL, *ignored)]


def read_groups(folders: Sequence[Path], ignored: Collection[str] = ()) -> list[SeedGroup]:
    experiments = defaultdict(list)
    for result in join_generations([read_result(folder) for folder in folders]):
        experiments[result.experiment].append(result)
    groups = defaultdict(list)
    for experiment, results in experiments.items():
        names = distinguishing_settings(results, ignored)
        for result in results:
            differences = (f"{name}={result.settings[name]}" for name in names if name in result.settings)
            groups[result.env_id, " ".join([experiment, *differences])].append(result)
    return sorted((SeedGroup(label, env_id, results) for (env_id, label), results in groups.items()), key=best_first)


def best_first(group: SeedGroup) -> tuple[str, float, str]:
    return group.env_id, -group.scores.mean() if group.scored else np.inf, group.label
