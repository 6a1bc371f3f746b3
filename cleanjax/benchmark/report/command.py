"""`cleanjax report FOLDER...`: its flags, and the runs that they name."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from cleanjax.benchmark.plan.options import comma_separated
from cleanjax.benchmark.plan.run_files import RETURN, find_runs
from cleanjax.benchmark.terminal import plain_exit
from cleanjax.errors import UsageError

FORMATS = ("png", "pdf", "svg")

LabelledFolder = tuple[str | None, Path]


def main(argv: Sequence[str] | None = None) -> None:
    with plain_exit():
        args = parse_args(argv)
        formats = comma_separated(args.format)
        if unknown := [kind for kind in formats if kind not in FORMATS]:
            raise UsageError(f"--format takes {', '.join(FORMATS)}, not {unknown[0]!r}")
        folders = [*map(split_label, args.folders), *(each for words in args.label for each in labelled(words))]
        if not folders:
            raise UsageError("name a folder of runs, as in: cleanjax report runs")
        runs = runs_in(folders)
        ignored = [name.replace("-", "_") for name in comma_separated(args.ignore)]

        # NumPy, SciPy and Matplotlib take a second or two to import, which `--help` should not wait for.
        from cleanjax.benchmark.report.writing import write_report

        write_report(runs, args.output or folders[0][1] / "report", args.metric, ignored, formats)


def parse_args(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cleanjax report", description="Write tables and learning curves for every run under the folders."
    )
    add = parser.add_argument
    add("folders", nargs="*", metavar="[LABEL=]FOLDER", help="runs, or folders of runs, and your name for them")
    add("--label", nargs="+", action="append", default=[], metavar=("LABEL", "FOLDER"), help="one name for several")
    add("--metric", default=RETURN, metavar="NAME", help="any logged name, such as info/is_success (default: return)")
    add("--format", nargs="+", default=["png"], help=f"of the pictures: {', '.join(FORMATS)} (default: png)")
    add("--output", "-o", type=Path, help="where to write (default: report/ in the first folder)")
    add("--ignore", nargs="+", default=[], metavar="NAME", help="pool runs that differ in a setting, or in code")
    return parser.parse_intermixed_args(argv)


def split_label(word: str) -> LabelledFolder:
    """Both a label and a folder's name may hold `=`, so the disk decides where one ends."""
    for cut in (-1, *(index for index, character in enumerate(word) if character == "=")):
        with suppress(OSError, RuntimeError):  # A label may be no path at all, or look like a stranger's home.
            if word[cut + 1 :] and (folder := Path(word[cut + 1 :]).expanduser()).is_dir():
                return word[: max(cut, 0)] or None, folder
    return None, Path(word)


def labelled(words: Sequence[str]) -> Iterator[LabelledFolder]:
    """Reads `LABEL FOLDER...` and `LABEL=FOLDER...` alike."""
    label, _ = split_label(words[0])
    if label is None:
        label, *words = words
        if not words:
            raise UsageError(f"--label {label} names no folder that exists; write --label LABEL FOLDER...")
    for own_label, folder in map(split_label, words):
        label = own_label or label
        yield label, folder


def runs_in(folders: Sequence[LabelledFolder]) -> dict[Path, str | None]:
    """Each run once, with its label."""
    found = {folder: list(find_runs(folder)) for _, folder in folders}
    if empty := [folder for folder, runs in found.items() if not runs]:
        raise UsageError(*(f"{folder} {'holds no runs' if folder.is_dir() else 'is not a folder'}" for folder in empty))
    distinct: dict[Path, LabelledFolder] = {}
    for label, folder in folders:
        for run in found[folder]:
            earlier, _ = distinct.setdefault(run.resolve(), (label, run))
            if label and earlier and label != earlier:
                raise UsageError(f"{run} has two labels, {earlier} and {label}")
            if label and not earlier:
                del distinct[run.resolve()]  # The legend follows the order of the labels.
                distinct[run.resolve()] = label, run
    return {run: label for label, run in distinct.values()}
