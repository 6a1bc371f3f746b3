"""A report's tables, as Markdown and as CSV."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from cleanjax.atari57 import ReferenceScores, human_normalised, reference_scores
from cleanjax.atomic_files import replacing
from cleanjax.benchmark.plan.run_files import RETURN, format_number
from cleanjax.benchmark.report.curves import MeanCurve
from cleanjax.benchmark.report.groups import SeedGroup
from cleanjax.benchmark.report.intervals import Estimate, estimate, interquartile_mean, mean, median
from cleanjax.benchmark.report.results import ReportedRun

TableRow = dict[str, Any]

CLEANBA = {"Cleanba IMPALA": "cleanba_impala_50m", "Cleanba PPO": "cleanba_ppo_50m"}
RETURNS = (RETURN, "eval/mean_return")


def metric_title(metric: str) -> str:
    return "return" if metric == RETURN else metric


def atari_reference(group: SeedGroup, metric: str) -> ReferenceScores | None:
    return reference_scores(group.env_id) if metric in RETURNS else None


def score_rows(groups: Sequence[SeedGroup], metric: str) -> list[TableRow]:
    rows = []
    for group in groups:
        row: TableRow = {
            "environment": group.env_id,
            "experiment": group.label,
            "runs": len(group.runs),
            "scored": len(group.scored),
            "mean": estimate(mean, [group.scores]),
            "IQM": estimate(interquartile_mean, [group.scores]),
        }
        for column in ("steps", "seconds", "sps"):
            values = [getattr(run.standing, column) for run in group.scored]
            row[column] = fmean(values) if values and None not in values else None
        if reference := atari_reference(group, metric):
            row["human-normalised"] = reference.normalise(row["mean"].value) if group.scored else None
            row |= {name: reference.normalise(getattr(reference, key)) for name, key in CLEANBA.items()}
        rows.append(row)
    return rows


def atari_rows(groups: Sequence[SeedGroup], metric: str) -> list[TableRow]:
    """Each experiment's human-normalised scores over its games, then Cleanba's over the same games."""
    by_label = defaultdict(list)
    for group in groups:
        if group.scored and (reference := atari_reference(group, metric)):
            by_label[group.label].append((reference, np.array(list(map(reference.normalise, group.scores)))))
    by_games: dict[tuple[ReferenceScores, ...], dict[str, list[np.ndarray]]] = defaultdict(dict)
    for label, games in by_label.items():
        by_games[tuple(reference for reference, _ in games)][label] = [scores for _, scores in games]
    rows = []
    for references, experiments in by_games.items():
        published = {
            f"{name}, 50M steps": [np.array([game.normalise(getattr(game, key))]) for game in references]
            for name, key in CLEANBA.items()
        }
        for label, strata in (*experiments.items(), *published.items()):
            statistics = {"mean": mean, "median": median, "IQM": interquartile_mean}
            estimates = {name: estimate(statistic, strata) for name, statistic in statistics.items()}
            rows.append({"experiment": label, "games": len(strata), **estimates})
    return rows


def run_rows(groups: Sequence[SeedGroup], metric: str) -> list[TableRow]:
    return [
        {
            "environment": group.env_id,
            "experiment": group.label,
            "seed": run.settings.get("seed"),
            "status": "repeated" if run.repeated_by else run.status,
            "return": run.standing.episodic_return,
            **({} if metric == RETURN else {"score": run.score}),
            "human-normalised": (
                human_normalised(group.env_id, run.score) if run.score is not None and metric in RETURNS else None
            ),
            "steps": run.standing.steps,
            "seconds": run.standing.seconds,
            "sps": run.standing.sps,
            "folder": str(run.folder),
        }
        for group in groups
        for run in group.runs
    ]


def why_unscored(run: ReportedRun, metric: str) -> str:
    if run.repeated_by:
        return f"repeated by {run.repeated_by}"
    return f"{run.status}, with no {metric_title(metric)}" if run.finished else run.status


def unscored_rows(groups: Sequence[SeedGroup], metric: str) -> list[TableRow]:
    return [
        {
            "run": str(run.folder),
            "status": why_unscored(run, metric),
            "steps": run.standing.steps,
            "last value": run.final_value,
        }
        for group in groups
        for run in group.runs
        if run.score is None
    ]


def curve_rows(group: SeedGroup, curve: MeanCurve, axis: str) -> list[TableRow]:
    bands = [()] * len(curve.x) if curve.band is None else curve.band.T.tolist()
    named = {"environment": group.env_id, "experiment": group.label, "seeds": curve.seeds}
    return [
        named | {axis: x, "mean": Estimate(value, *band)}
        for x, value, band in zip(curve.x.tolist(), curve.mean.tolist(), bands, strict=True)
    ]


def columns_of(rows: Sequence[TableRow]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        return "".join(character if character.isprintable() else " " for character in value)
    if isinstance(value, Estimate):
        centre, low, high = map(format_number, value)
        return centre if value.low is None else f"{centre} ({low} to {high})"
    return format_number(value)


def markdown_text(value: Any) -> str:
    # An underscore within a word is not markup.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", cell_text(value))


def markdown_table(rows: Sequence[TableRow]) -> str:
    columns = columns_of(rows)
    lines = [columns, ["---"] * len(columns), *([markdown_text(row.get(name)) for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def write_csv(path: Path, rows: Sequence[TableRow]) -> None:
    flat_rows = []
    for row in rows:
        flat: TableRow = {}
        for column, value in row.items():
            name = re.sub(r"\W", "_", column.lower())
            if isinstance(value, Estimate):
                flat |= {name: value.value, f"{name}_low": value.low, f"{name}_high": value.high}
            else:
                # A spreadsheet would run such text as a formula.
                formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
                flat[name] = f"'{value}" if formula else value
        flat_rows.append(flat)
    with (
        replacing(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.DictWriter(file, columns_of(flat_rows))
        writer.writeheader()
        writer.writerows(flat_rows)
