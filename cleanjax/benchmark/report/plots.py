"""Learning curves: a panel for each environment, a colour for each experiment."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from cleanjax.atomic_files import replacing
from cleanjax.benchmark.plan.run_files import RETURN
from cleanjax.benchmark.report.curves import MeanCurve, points
from cleanjax.benchmark.report.groups import SeedGroup
from cleanjax.benchmark.report.intervals import CONFIDENCE
from cleanjax.benchmark.report.tables import cell_text

Panel = list[tuple[SeedGroup, MeanCurve | None]]

X_LABELS = {"steps": "environment steps", "seconds": "wall-clock seconds"}
PANELS_PER_PICTURE = 64
# The first six are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "black", "C4", "C5", "C8", "navy", "C3")
OTHERS = "0.75"
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titley": 1.0,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.3,
    "font.size": 10,
    "savefig.dpi": 150,
    # Text stays text that can be edited, in a kind of font that journals accept.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
MOST_MARKERS = 25
LINE_INCHES = 0.21
CHARACTERS_PER_INCH = 12


def draw_pictures(
    curves: Panel, metric: str, axis: str, labels: Sequence[str], stem: Path, formats: Collection[str]
) -> Iterator[Path]:
    """`labels` are the user's own, in the order that the legend is to have."""
    by_env: dict[str, Panel] = defaultdict(list)
    for group, curve in curves:
        if any(len(points(run, axis)[0]) for run in group.runs):
            by_env[group.env_id].append((group, curve))
    panels = list(by_env.values())
    colours = choose_colours(panels, labels)
    for page, start in enumerate(range(0, len(panels), PANELS_PER_PICTURE)):
        with mpl.rc_context(STYLE):
            figure = draw_figure(panels[start : start + PANELS_PER_PICTURE], metric, axis, colours)
            paths = {kind: Path(f"{stem}{f'_{page + 1}' if page else ''}.{kind}") for kind in formats}
            for kind, path in paths.items():
                with replacing(path) as temporary:
                    figure.savefig(temporary, format=kind)
        yield from paths.values()


def choose_colours(panels: Sequence[Panel], labels: Sequence[str]) -> dict[str, str]:
    """There are few colours that can be told apart, and they go to the experiments that come first in the table."""
    ranks, places = defaultdict(list), {}
    for panel in panels:
        for rank, (group, _) in enumerate(panel):
            ranks[group.label].append(rank)
            experiment = group.runs[0].experiment
            places[group.label] = (labels.index(experiment) if experiment in labels else len(labels), group.label)
    best = sorted(ranks, key=lambda label: float(np.mean(ranks[label])))[: len(COLOURS)]
    return dict(zip(sorted(best, key=places.__getitem__), COLOURS, strict=False))


def legend_entries(curves: Panel, colours: Mapping[str, str]) -> Iterator[tuple[str, Line2D]]:
    for label, colour in colours.items():
        if seeds := [curve.seeds if curve else 0 for group, curve in curves if group.label == label]:
            count = f"{min(seeds)} to {max(seeds)}" if min(seeds) < max(seeds) else str(seeds[0])
            yield f"{label} ({count} seed{'s' * (count != '1')})", Line2D([], [], color=colour)
    if any(group.label not in colours for group, _ in curves):
        yield "other experiments", Line2D([], [], color=OTHERS)
    if any(not run.finished and len(run.curve) for group, _ in curves for run in group.runs):
        yield "unfinished runs, left out of the mean", Line2D([], [], color="black", linestyle=":")


def caption(curves: Sequence[MeanCurve]) -> str:
    if all(curve.band is None for curve in curves):
        return "Each line is one run, so there is no interval."
    text = f"Lines: the mean over seeds. Bands: its {CONFIDENCE:.0%} bootstrap confidence interval."
    return text + " A run that ends early keeps its last value." * any(curve.extends_a_run for curve in curves)


def draw_figure(panels: Sequence[Panel], metric: str, axis: str, colours: Mapping[str, str]) -> Figure:
    """Laid out in inches, since Matplotlib's own layout takes seconds over 57 panels."""
    columns = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    panel_width, panel_height = (5.5, 3.3) if len(panels) == 1 else (3.6, 2.8) if columns <= 3 else (2.9, 2.2)
    width = columns * panel_width
    characters = int(width * CHARACTERS_PER_INCH)

    curves = [each for panel in panels for each in panel]
    entries = list(legend_entries(curves, colours))
    labels = [textwrap.fill(cell_text(label), characters - 6) for label, _ in entries]
    legend_columns = max(1, min(len(labels), characters // (max(map(len, labels), default=0) + 6)))
    legend_lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / legend_columns)
    note = textwrap.wrap(caption([curve for _, curve in curves if curve]), int(characters * 1.25))
    note_inches = 0.1 + 0.15 * len(note)
    footer = 0.65 + LINE_INCHES * legend_lines + note_inches
    height = rows * panel_height + footer

    figure = Figure(figsize=(width, height))
    margins = {"left": 0.85 / width, "right": 1 - 0.25 / width, "bottom": footer / height}
    grid = figure.add_gridspec(rows, columns, top=1 - 0.35 / height, wspace=0.3, hspace=0.4, **margins)
    for index, panel in enumerate(panels):
        axes = figure.add_subplot(grid[index])
        for group, curve in panel:
            draw_group(axes, group, curve, axis, colours.get(group.label, OTHERS))
        axes.set_title(cell_text(panel[0][0].env_id))
        axes.set_xlim(left=0)
        for each in (axes.xaxis, axes.yaxis):
            each.set_major_locator(MaxNLocator(6 if len(panels) == 1 else 5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:,g}")
        axes.set_xlabel(X_LABELS[axis] if index >= len(panels) - columns else "")
        if index % columns == 0:
            axes.set_ylabel("episodic return" if metric == RETURN else cell_text(metric))
    place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, (note_inches - 0.05) / height)}
    figure.legend([line for _, line in entries], labels, ncols=legend_columns, frameon=False, **place)
    figure.text(0.5, 0.08 / height, "\n".join(note), ha="center", va="bottom", fontsize=8, color="0.25")
    return figure


def draw_group(axes: Axes, group: SeedGroup, curve: MeanCurve | None, axis: str, colour: str) -> None:
    style: dict[str, Any] = {"color": colour, "zorder": 1 if colour == OTHERS else 2}
    for run in group.runs:
        if not run.finished:
            axes.plot(*points(run, axis), linestyle=":", linewidth=1, **style)
    if curve is None:
        return
    axes.plot(curve.x, curve.mean, marker="o" if len(curve.x) <= MOST_MARKERS else "", markersize=3, **style)
    if curve.band is not None and len(curve.x) == 1:
        axes.vlines(curve.x, *curve.band, alpha=0.2, linewidth=6, **style)
    elif curve.band is not None:
        axes.fill_between(curve.x, *curve.band, alpha=0.2, linewidth=0, **style)
