"""What the user sees of a sweep: a live table on a terminal, plain lines elsewhere."""

import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from cleanjax.benchmark.plan.run_files import Standing, format_number, read_standing, tail
from cleanjax.benchmark.plan.sweep_run import LaunchStatus, SweepRun

COLUMNS = ("updates", "time", "steps", "episodes", "return")
STYLES = {
    LaunchStatus.FAILED: "red",
    LaunchStatus.RUNNING: "cyan",
    LaunchStatus.TARGET_REACHED: "green",
    LaunchStatus.PENDING: "dim",
}
TABLE_SECONDS = 0.5
PLAIN_SECONDS = 30
LOG_LINES = 20


def tally(runs: Iterable[SweepRun]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in Counter(run.status for run in runs).items())


class Board:
    def __init__(self, runs: Sequence[SweepRun]) -> None:
        self.console = Console(markup=False, highlight=False, emoji=False)
        self.standings = {run: read_standing(run.folder) if run.code_hash else Standing() for run in runs}
        self.titles = short_titles(runs)
        self.live = Live(console=self.console, auto_refresh=False)
        self.refreshed = time.monotonic()

    def __enter__(self) -> Self:
        if self.console.is_interactive:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live.is_started:
            self.live.update(self.table())
            self.live.stop()

    def say(self, text: str | Text) -> None:
        self.console.print(text, soft_wrap=True)

    def changed(self, run: SweepRun) -> None:
        """Shows a run's new status; a failure comes with the end of its log."""
        self.standings[run] = read_standing(run.folder)
        if run.status is LaunchStatus.FAILED:
            cause = "" if run.exit_code is None else f" with exit status {run.exit_code}"
            self.say(Text(f"{run.name} failed{cause}. The end of {run.log}:", style="red"))
            for line in tail(run.log).decode(errors="replace").splitlines()[-LOG_LINES:]:
                self.say(Text.from_ansi(f"    {line}"))
        elif not self.live.is_started:
            self.say(self.line(run))

    def refresh(self, active: Iterable[SweepRun]) -> None:
        if time.monotonic() - self.refreshed < (TABLE_SECONDS if self.live.is_started else PLAIN_SECONDS):
            return
        for run in active:
            self.changed(run)
        if self.live.is_started:
            self.live.update(self.table(), refresh=True)
        self.refreshed = time.monotonic()

    def cells(self, run: SweepRun) -> list[str]:
        updates, seconds, steps, episodes, episodic_return, _ = self.standings[run]
        seconds = seconds or run.seconds
        elapsed = str(timedelta(seconds=round(seconds))) if seconds else "-"
        return [format_number(updates), elapsed, *map(format_number, (steps, episodes, episodic_return))]

    def line(self, run: SweepRun) -> str:
        figures = (f"{name} {cell}" for name, cell in zip(COLUMNS, self.cells(run), strict=True) if cell != "-")
        return "  ".join([f"{run.status:<14}", run.name, *figures])

    def rank(self, run: SweepRun) -> float:
        episodic_return = self.standings[run].episodic_return
        return math.inf if episodic_return is None else -episodic_return

    def table(self) -> Table:
        """Best first. Where the screen is too short, running runs keep their rows."""
        runs = sorted(self.standings, key=lambda run: (run.status is not LaunchStatus.RUNNING, self.rank(run)))
        shown = runs[: max(1, self.console.height - 4)]
        figures = (Column(name, justify="right") for name in COLUMNS)
        table = Table("run", "status", *figures, box=None, pad_edge=False, caption=tally(runs))
        rows = [(run, [run.status, *self.cells(run)]) for run in sorted(shown, key=self.rank)]
        columns = zip(("status", *COLUMNS), *(cells for _, cells in rows), strict=True)
        room = max(10, self.console.width - sum(max(map(len, column)) + 2 for column in columns))
        for run, cells in rows:
            table.add_row(Text(shortened(self.titles[run], room)), *cells, style=STYLES.get(run.status))
        return table


def short_titles(runs: Sequence[SweepRun]) -> dict[SweepRun, str]:
    """Each run's name, less its digest and whatever all the runs share."""
    parts = {run: re.split("[/,]", run.name.rpartition("-")[0]) for run in runs}
    counts = Counter(part for each in parts.values() for part in set(each))
    return {run: " ".join(p for p in each if counts[p] < len(runs)) or run.name for run, each in parts.items()}


def shortened(name: str, width: int) -> str:
    """Names differ at their ends, so the middle goes."""
    start = width // 3
    return name if len(name) <= width else f"{name[:start]}…{name[start - width + 1 :]}"
