"""`cleanjax report FOLDER...`: tables and learning curves from run folders."""

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path

from cleanjax.benchmark.plan.options import comma_separated
from cleanjax.errors import UsageError, exit_on_plain_error

SCORES_NOTE = (
    "A run's score is its final mean return. In brackets: the 95% bootstrap interval over seeds, which is "
    "too narrow when there are only a few. IQM is the interquartile mean."
)
ATARI_NOTE = (
    "Random play is 0 and the human is 1. Seeds are resampled within each game. Cleanba's scores "
    "(Huang et al. 2023) are for the same games, with sticky actions and all 18 actions."
)
CURVES_NOTE = "Each line is the mean over seeds, and its band their range."


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="cleanjax report",
        description="Write tables and learning curves for every run under the folders.",
    )
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="runs, or folders of runs")
    parser.add_argument("--output", "-o", type=Path, help="where to write (default: report/ in the first)")
    parser.add_argument(
        "--ignore",
        nargs="+",
        default=[],
        metavar="NAME",
        help="pool runs that differ in a setting, or in code",
    )
    args = parser.parse_args(argv)

    from cleanjax.benchmark.report.results import find_runs

    with exit_on_plain_error():
        runs = {folder: list(find_runs(folder)) for folder in args.folders}
        if empty := [folder for folder in runs if not runs[folder]]:
            raise UsageError(*(f"{f} {'holds no runs' if f.is_dir() else 'is not a folder'}" for f in empty))
        distinct = {run.resolve(): run for found in runs.values() for run in found}
        ignored = [name.replace("-", "_") for name in comma_separated(args.ignore)]
        write_report(list(distinct.values()), args.output or args.folders[0] / "report", ignored)


def write_report(folders: Sequence[Path], output: Path, ignored: Collection[str] = ()) -> None:
    # NumPy, SciPy and Matplotlib take a second or two to import, which `--help` should not wait for.
    from cleanjax.benchmark.report import plots, results, tables

    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write to {output}: {error.strerror}; choose another --output") from None
    groups = results.read_groups(folders, ignored)
    scores, atari, unscored = (
        tables.score_rows(groups),
        tables.atari_rows(groups),
        tables.unscored_rows(groups),
    )
    runs = tables.run_rows(groups)
    tables.write_csv(output / "report.csv", scores)
    tables.write_csv(output / "runs.csv", runs)

    count = f"Runs scored: {len(runs) - len(unscored):,} of {len(runs):,}."
    parts = ["# Report", count, tables.markdown_table(scores), SCORES_NOTE]
    if atari:
        parts += ["## Human-normalised Atari scores", tables.markdown_table(atari), ATARI_NOTE]
    if unscored:
        parts += ["## Runs that are not scored", tables.markdown_table(unscored)]
    print(*parts, sep="\n\n", end="\n\n", flush=True)

    if pictures := plots.draw_curves(groups, output):
        parts += ["## Curves", CURVES_NOTE, *(f"![{path.stem}]({path.name})" for path in pictures)]
    (output / "report.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    print(f"Wrote report.md, report.csv, runs.csv and {len(pictures)} pictures to {output}")
