"""What the user sees: a progress bar on a terminal, plain lines anywhere else, and both in `train.log`."""

import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import rich.progress
from rich.console import Console

from cleanjax.storage.progress import Progress

LINE_EVERY_SECONDS = 10.0


class Display:
    def __init__(self, silent: bool) -> None:
        self._silent = silent
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=silent)
        self._log: Path | None = None
        self._bar: rich.progress.Progress | None = None
        self._last_line = time.monotonic()

    def also_write_to(self, path: Path) -> None:
        self._log = path

    def say(self, line: str) -> None:
        self._console.print(line)
        self.note(line)

    def note(self, line: str) -> None:
        """Writes to the log file alone. A full disk is reported by what needs it more."""
        if self._log is not None:
            with suppress(OSError), self._log.open("a", encoding="utf-8") as log:
                print(line, file=log)

    def show(self, progress: Progress, total_steps: int, sps: float | None, phase: str) -> None:
        if self._silent:
            return
        words = [f"step {progress.global_step:,}/{total_steps:,}", _score(progress)]
        if sps:
            left = timedelta(seconds=round((total_steps - progress.global_step) / sps))
            words += [f"{sps:,.0f} steps/s", f"{left} left"]
        line = "  ".join([*words, f"(update {progress.update + 1}: {phase})"])

        if self._console.is_terminal:
            if self._bar is None:
                text = rich.progress.TextColumn("{task.description}", markup=False)
                columns = (rich.progress.BarColumn(16), text)
                self._bar = rich.progress.Progress(*columns, console=self._console, auto_refresh=False, transient=True)
                self._bar.add_task("", total=total_steps)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], completed=progress.global_step, description=line, refresh=True)
        if time.monotonic() - self._last_line >= LINE_EVERY_SECONDS:
            self._last_line = time.monotonic()
            (self.note if self._console.is_terminal else self.say)(line)

    def conclude(self, verdict: str, progress: Progress, sps: float | None) -> None:
        speed = f", {sps:,.0f} steps/s" if sps else ""
        self.say(
            f"{verdict}: {progress.global_step:,} steps in {progress.wall_seconds:,.1f} s{speed}, {_score(progress)}"
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def _score(progress: Progress) -> str:
    return "no episode has ended" if progress.episodic_return is None else f"return {progress.episodic_return:,.2f}"
