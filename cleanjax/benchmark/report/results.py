"""Run folders, read for a report."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cleanjax.benchmark.plan.commands import ALGORITHMS, algorithm_of, flags_of
from cleanjax.benchmark.plan.run_files import (
    CONFIG,
    METRICS,
    RECORD,
    RETURN,
    SUMMARY,
    Standing,
    number,
    parse_object,
    read_bytes,
    read_object,
    read_standing,
)
from cleanjax.benchmark.plan.sweep_run import FINISHED, SweepRun
from cleanjax.errors import UsageError

# In a summary, "stopped" is a callback's choice. In the launcher's record it is a run that was cut short.
FINISHED_SUMMARIES = ("completed", "target_reached", "time_limit", "stopped")
AXES = {"steps": "global_step", "seconds": "wall_seconds"}
SAMPLED_POINTS = 400


@dataclass(frozen=True)
class ReportedRun:
    folder: Path
    experiment: str
    settings: dict[str, str]
    status: str
    finished: bool
    standing: Standing
    curve: np.ndarray
    """`[points, 3]`: steps, seconds and the report's metric."""
    final_value: float | None
    continues: Path | None = None
    repeated_by: Path | None = None

    @property
    def env_id(self) -> str:
        return self.settings.get("env_id", "unknown")

    @property
    def score(self) -> float | None:
        """The metric's final value, in a run that finished."""
        return self.final_value if self.finished and not self.repeated_by else None


def logged_names(folders: Iterable[Path]) -> list[str]:
    """Every name that has a number in any of these runs' logs."""
    names: set[str] = set()
    for folder in folders:
        for point in map(parse_object, read_bytes(folder / METRICS).splitlines()):
            names.update(name for name in point.keys() - names if number(point[name]) is not None)
    return sorted(names)


def read_curve(folder: Path, metric: str) -> np.ndarray:
    """An even sample of the lines that hold the metric, which may be few of the log's, with the last of them."""
    escaped, plain = (json.dumps(metric, ensure_ascii=each).encode(errors="replace") for each in (True, False))
    lines = [line for line in read_bytes(folder / METRICS).splitlines() if escaped in line or plain in line]
    stride = max(1, len(lines) // SAMPLED_POINTS)
    points = map(parse_object, [*lines[:-2:stride], *lines[-2:]])
    rows = [[number(point.get(key)) for key in (*AXES.values(), metric)] for point in points]
    curve = np.array([row for row in rows if row[-1] is not None], dtype=float).reshape(-1, 3)
    # Another program may log an evaluation when it ends, after later steps.
    return curve[np.argsort(curve[:, 0], kind="stable")]


def read_run(folder: Path, metric: str, label: str | None) -> ReportedRun:
    """A sweep's run is known by its command, which it has even if it never started."""
    config, summary = read_object(folder / CONFIG), read_object(folder / SUMMARY)
    resolved = config["settings"] if isinstance(config.get("settings"), dict) else {}
    script = str(config.get("algorithm") or "run")
    algorithm = ALGORITHMS.get(script, script)
    experiment = str(resolved.get("exp_name") or algorithm)
    settings = {name: str(value) for name, value in resolved.items()}
    settings |= {"algorithm": algorithm, "code": str(config.get("code_hash"))[:8]}
    status = str(summary.get("status", "damaged" if (folder / SUMMARY).exists() else "unfinished"))
    finished, continues = status in FINISHED_SUMMARIES, None
    if (folder / RECORD).exists():
        try:
            run = SweepRun.load(folder)
        except UsageError:
            status, finished = "damaged", False
        else:
            env_id = {"env_id": settings["env_id"]} if "env_id" in settings else {}
            experiment, settings = experiment_of(run), command_settings(run) | env_id
            status, finished = run.status, run.status in FINISHED
            continues = folder.parent / run.continues if run.continues else None
    standing, curve = read_standing(folder), read_curve(folder, metric)
    last_logged = float(curve[-1, 2]) if len(curve) else None
    final_value = standing.episodic_return if metric == RETURN else last_logged
    return ReportedRun(folder, label or experiment, settings, status, finished, standing, curve, final_value, continues)


def experiment_of(run: SweepRun) -> str:
    """Release 0.1 named an experiment after its program."""
    named_after_program = run.experiment in (*ALGORITHMS, "cleanjax")
    return (named_after_program and algorithm_of(run.command)) or run.experiment


def command_settings(run: SweepRun) -> dict[str, str]:
    settings = flags_of(run.command)
    settings["program"] = algorithm_of(run.command) or settings["program"]
    return settings | ({"code": run.code_hash[:8]} if run.code_hash else {})


def join_generations(runs: Sequence[ReportedRun]) -> list[ReportedRun]:
    """A PBT member's generations count as one run, known by the settings with which it began."""
    by_folder = {run.folder: run for run in runs}
    continued = {run.continues for run in runs}
    joined = []
    for run in runs:
        if run.folder in continued:
            continue
        while run.continues in by_folder:
            before = by_folder[run.continues]
            steps, seconds = before.standing.steps or 0, before.standing.seconds or 0
            totals = run.standing._replace(
                steps=steps + (run.standing.steps or 0), seconds=seconds + (run.standing.seconds or 0)
            )
            curve = np.concatenate([before.curve, run.curve + np.array([steps, seconds, 0])])
            run = replace(run, settings=before.settings, standing=totals, curve=curve, continues=before.continues)
        joined.append(run)
    return joined
