"""A group's mean curve, with the table's interval at each point."""

from typing import NamedTuple

import numpy as np

from cleanjax.benchmark.report.groups import SeedGroup
from cleanjax.benchmark.report.intervals import interval, mean
from cleanjax.benchmark.report.results import AXES, ReportedRun

CURVE_POINTS = 200


class MeanCurve(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    band: np.ndarray | None
    """`[2, points]`: low and high. One seed has none."""
    seeds: int
    extends_a_run: bool


def points(run: ReportedRun, axis: str) -> tuple[np.ndarray, np.ndarray]:
    curve = run.curve[:, [list(AXES).index(axis), -1]]
    curve = curve[np.isfinite(curve[:, 0])]
    x, y = curve[np.argsort(curve[:, 0], kind="stable")].T
    return x, y


def mean_curve(group: SeedGroup, axis: str) -> MeanCurve | None:
    """It starts once every seed has a value. A run that ends early keeps its last, so it ends at the table's."""
    curves = [(x, y) for x, y in (points(run, axis) for run in group.scored) if len(x)]
    if not curves:
        return None
    logged = np.unique(np.concatenate([x for x, _ in curves]))
    grid = logged[logged >= max(x[0] for x, _ in curves)]
    if len(grid) > CURVE_POINTS:
        grid = np.linspace(grid[0], grid[-1], CURVE_POINTS)
    values = np.stack([np.interp(grid, x, y) for x, y in curves], axis=-1)
    extends_a_run = any(x[-1] < grid[-1] for x, _ in curves)
    return MeanCurve(grid, mean(values), interval(mean, [values]), len(curves), extends_a_run)
