"""From run folders to the files of a report."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from cleanjax.atomic_files import write_atomically
from cleanjax.benchmark.plan.options import suggestion
from cleanjax.benchmark.plan.run_files import RETURN
from cleanjax.benchmark.plan.sweep_run import safe_name
from cleanjax.benchmark.report import tables
from cleanjax.benchmark.report.curves import mean_curve
from cleanjax.benchmark.report.groups import SeedGroup, group_seeds
from cleanjax.benchmark.report.intervals import CONFIDENCE
from cleanjax.benchmark.report.plots import draw_pictures
from cleanjax.benchmark.report.results import AXES, join_generations, logged_names, read_run
from cleanjax.errors import UsageError

INTERVAL_NOTE = (
    f"In brackets: the {CONFIDENCE:.0%} bootstrap interval over seeds, which is too narrow when there are only "
    "a few. IQM is the interquartile mean."
)
ATARI_NOTE = (
    "Random play is 0 and the human is 1. Seeds are resampled within each game. Cleanba's scores "
    "(Huang et al. 2023) are for the same games, with sticky actions and all 18 actions."
)


def write_report(
    folders: Mapping[Path, str | None],
    output: Path,
    metric: str = RETURN,
    ignored: Collection[str] = (),
    formats: Collection[str] = ("png",),
) -> None:
    """`folders` maps each run's folder to the user's label for it, if any."""
    runs = join_generations([read_run(folder, metric, label) for folder, label in folders.items()])
    if metric != RETURN and not any(len(run.curve) for run in runs):
        names = logged_names(folders)
        hint = suggestion(metric, names) or "."
        raise UsageError(f"no run has logged {metric}{hint} These are logged: {', '.join(names) or 'none'}")
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write to {output}: {error.strerror}; choose another --output") from None

    groups = group_seeds(runs, ignored)
    parts = write_tables(groups, metric, output)
    print(*parts, sep="\n\n", end="\n\n", flush=True)
    labels = list(dict.fromkeys(filter(None, folders.values())))
    if files := write_curves(groups, metric, labels, output, formats):
        parts += [
            "## Curves",
            *(f"{'!' * (path.suffix in ('.png', '.svg'))}[{path.name}]({path.name})" for path in files),
        ]
    write_atomically(output / "report.md", ("\n\n".join(parts) + "\n").encode(errors="backslashreplace"))
    print(f"Wrote to {output}: {', '.join(['report.md', 'report.csv', 'runs.csv', *(path.name for path in files)])}")


def write_tables(groups: Sequence[SeedGroup], metric: str, output: Path) -> list[str]:
    """Returns the same as Markdown, in paragraphs."""
    scores, runs = tables.score_rows(groups, metric), tables.run_rows(groups, metric)
    tables.write_csv(output / "report.csv", scores)
    tables.write_csv(output / "runs.csv", runs)

    unscored = tables.unscored_rows(groups, metric)
    score = "its final mean return" if metric == RETURN else f"its last {tables.markdown_text(metric)}"
    parts = ["# Report", f"Runs scored: {len(runs) - len(unscored):,} of {len(runs):,}."]
    parts += [tables.markdown_table(scores), f"A run's score is {score}. {INTERVAL_NOTE}"]
    if atari := tables.atari_rows(groups, metric):
        parts += ["## Human-normalised Atari scores", tables.markdown_table(atari), ATARI_NOTE]
    if unscored:
        parts += ["## Runs that are not scored", tables.markdown_table(unscored)]
    return parts


def write_curves(
    groups: Sequence[SeedGroup], metric: str, labels: Sequence[str], output: Path, formats: Collection[str]
) -> list[Path]:
    files: list[Path] = []
    for axis in AXES:
        stem = output / f"{safe_name(tables.metric_title(metric))}_by_{axis}"
        curves = [(group, mean_curve(group, axis)) for group in groups]
        files += draw_pictures(curves, metric, axis, labels, stem, formats)
        if rows := [row for group, curve in curves if curve for row in tables.curve_rows(group, curve, axis)]:
            files.append(Path(f"{stem}.csv"))
            tables.write_csv(files[-1], rows)
    return files
