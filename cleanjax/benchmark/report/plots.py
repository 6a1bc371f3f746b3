"""Learning curves: a panel for each environment, a colour for each experiment."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from cleanjax.benchmark.report.results import CURVE_POINTS, ReportedRun, SeedGroup
from cleanjax.benchmark.report.tables import cell_text

X_COLUMNS = {"steps": 0, "seconds": 1}
PANELS_PER_PICTURE = 64
COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9", "navy", "darkgreen", "black")
OTHERS = "0.75"
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titley": 1.0,
    "grid.alpha": 0.3,
    "font.size": 9,
}
LEGEND_LINE_INCHES = 0.2


def draw_curves(groups: Sequence[SeedGroup], output: Path) -> list[Path]:
    panels = defaultdict(list)
    for group in groups:
        if any(np.isfinite(result.curve[:, 2]).any() for result in group.results):
            panels[group.env_id].append(group)
    colours = choose_colours(list(panels.values()))
    pictures = []
    with mpl.rc_context(STYLE):
        for x_name in X_COLUMNS:
            for page, start in enumerate(range(0, len(panels), PANELS_PER_PICTURE)):
                pictures.append(output / f"return_by_{x_name}{f'_{page + 1}' if page else ''}.png")
                shown = list(panels.values())[start : start + PANELS_PER_PICTURE]
                draw_figure(shown, x_name, colours).savefig(pictures[-1], dpi=100)
    return pictures


def choose_colours(panels: Sequence[Sequence[SeedGroup]]) -> dict[str, str]:
    """There are few colours that can be told apart, and they go to the best experiments, which come first."""
    ranks = defaultdict(list)
    for groups in panels:
        for rank, group in enumerate(groups):
            ranks[group.label].append(rank)
    best = sorted(ranks, key=lambda label: float(np.mean(ranks[label])))[: len(COLOURS)]
    return dict(zip(sorted(best), COLOURS, strict=False))


def draw_figure(panels: Sequence[Sequence[SeedGroup]], x_name: str, colours: dict[str, str]) -> Figure:
    """Laid out in inches, since Matplotlib's own layout takes seconds over 57 panels."""
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    panel_width, panel_height = (7.0, 4.0) if len(panels) == 1 else (3.8, 2.9) if columns <= 3 else (2.9, 2.2)
    width = columns * panel_width

    legend = [(label, Line2D([], [], color=colour)) for label, colour in colours.items()]
    if any(group.label not in colours for groups in panels for group in groups):
        legend.append(("other experiments", Line2D([], [], color=OTHERS)))
    if any(result.score is None for groups in panels for group in groups for result in group.results):
        legend.append(("unfinished runs", Line2D([], [], color="black", linestyle=":")))
    labels = [textwrap.fill(cell_text(label), int(width * 12), max_lines=3) for label, _ in legend]
    footer = 0.7 + LEGEND_LINE_INCHES * sum(label.count("\n") + 1 for label in labels)
    height = rows * panel_height + footer

    figure = Figure(figsize=(width, height))
    margins = {"left": 0.8 / width, "right": 1 - 0.25 / width, "bottom": footer / height}
    grid = figure.add_gridspec(rows, columns, top=1 - 0.35 / height, wspace=0.3, hspace=0.4, **margins)
    for index, groups in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        for group in groups:
            draw_group(axes, group, X_COLUMNS[x_name], colours.get(group.label, OTHERS))
        axes.set_title(cell_text(groups[0].env_id))
        axes.set_xlim(left=0)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6 if len(panels) == 1 else 4, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if x_name == "steps" else "{x:,g}")
        axes.set_xlabel(x_name if index >= len(panels) - columns else "")
        axes.set_ylabel("episodic return" if index % columns == 0 else "")
    figure.legend([line for _, line in legend], labels, loc="lower left", frameon=False)
    return figure


def points(result: ReportedRun, x_column: int) -> tuple[np.ndarray, np.ndarray]:
    curve = result.curve[:, [x_column, 2]]
    x, y = curve[np.isfinite(curve).all(axis=1)].T
    return x, y


def draw_group(axes: Axes, group: SeedGroup, x_column: int, colour: str) -> None:
    """The mean over seeds, and their range. A run that ends early keeps its last return."""
    style: dict[str, Any] = {"color": colour, "zorder": 1 if colour == OTHERS else 2}
    for result in group.results:
        if result.score is None:
            axes.plot(*points(result, x_column), linestyle=":", linewidth=1, **style)
    curves = [(x, y) for x, y in (points(result, x_column) for result in group.scored) if len(x)]
    if not curves:
        return
    grid = np.linspace(max(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), CURVE_POINTS)
    returns = np.array([np.interp(grid, x, y) for x, y in curves])
    axes.plot(grid, returns.mean(axis=0), marker="o" if grid[0] == grid[-1] else "", **style)
    axes.fill_between(grid, returns.min(axis=0), returns.max(axis=0), alpha=0.15, linewidth=0, **style)
