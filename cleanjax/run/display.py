"""What the user sees: a progress bar on a terminal or in a notebook, and plain lines anywhere else.

The lines also go to `train.log`. Nothing here raises, and a reader who has stopped reading holds up no training.
"""

import html
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, cast

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from cleanjax.evaluation.scoring import readable
from cleanjax.storage.progress import Progress
from cleanjax.streams import ForgivingStream

DRAW_EVERY_SECONDS, LINE_EVERY_SECONDS = 0.25, 10.0
BAR_WIDTH = 12


class View(NamedTuple):
    progress: Progress
    total_steps: int
    phase: str

    def words(self, brief: bool) -> str:
        progress, count = self.progress, _short if brief else "{:,.0f}".format
        words = [f"step {count(progress.global_step)}/{count(self.total_steps)}", returns_of(progress)]
        if progress.sps:
            days, seconds = divmod(round((self.total_steps - progress.global_step) / progress.sps), 86_400)
            left = f"{days:,} days" if days > 1 else timedelta(days, seconds)
            words += [f"{count(progress.sps)} steps/s", f"{left} left"]
        under_way = [f"(update {progress.update + 1}: {self.phase})"] if progress.global_step < self.total_steps else []
        return "  ".join([*words, *under_way])


class Display:
    def __init__(self, quiet: bool) -> None:
        self._quiet, self._out = quiet, ForgivingStream(sys.stdout)
        self._log: Path | None = None
        self._thread: threading.Thread | None = None
        self._done = threading.Event()
        self._live: Live | None = None

    def also_write_to(self, path: Path) -> None:
        self._log = path

    def say(self, line: str) -> None:
        self.note(line)
        if self._live is not None:
            self._live.console.print(line)
        elif not self._quiet:
            print(line, file=self._out, flush=True)
        elif line.startswith("warning:"):
            print(line, file=ForgivingStream(sys.stderr), flush=True)

    def complain(self, text: str) -> None:
        self.note(text)
        print(text, file=ForgivingStream(sys.stderr), flush=True)

    def note(self, line: str) -> None:
        """Writes to the log file alone. A full disk is reported by what needs it more."""
        if self._log is not None:
            with suppress(OSError), self._log.open("a", encoding="utf-8", errors="backslashreplace") as log:
                print(line, file=log)

    def show(self, view: Callable[[], View]) -> None:
        """Until `close`, from a thread of its own."""
        draw = None if self._quiet else self._notebook_bar(view()) or self._terminal_bar()

        def keep_showing() -> None:
            last_line = time.monotonic()
            while not self._done.wait(DRAW_EVERY_SECONDS):
                if draw:
                    draw(view())
                if time.monotonic() - last_line >= LINE_EVERY_SECONDS:
                    last_line = time.monotonic()
                    (self.note if draw else self.say)(view().words(brief=False))
            if draw:
                draw(view())
            if live := self._live:
                self._live = None
                live.stop()

        self._thread = threading.Thread(target=keep_showing, name="display", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._done.set()
        if self._thread is not None:
            self._thread.join(2)

    def _terminal_bar(self) -> Callable[[View], None] | None:
        options: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False, "force_jupyter": False}
        if not (console := Console(file=cast(Any, self._out), soft_wrap=True, **options)).is_terminal:
            return None
        # What others print then goes above the bar. Two threads cannot both swap the process's streams.
        own = threading.current_thread() is threading.main_thread()
        self._live = live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=own, redirect_stderr=False
        )
        live.start()

        def draw(view: View) -> None:
            row = Table.grid(padding=(0, 1))
            text = view.words(brief=console.width < 120)[: console.width - BAR_WIDTH - 2]
            bar = ProgressBar(view.total_steps, view.progress.global_step, BAR_WIDTH)
            row.add_row(bar, text if text.endswith(")") else text.partition("  (")[0])
            live.update(row, refresh=True)

        return draw

    def _notebook_bar(self, first: View) -> Callable[[View], None] | None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if not hasattr(shell, "kernel"):
            return None
        from IPython.display import display

        def bar(view: View) -> dict[str, str]:
            text, sizes = view.words(brief=False), f'value="{view.progress.global_step}" max="{view.total_steps}"'
            return {"text/html": f"<progress {sizes}></progress> {html.escape(text)}", "text/plain": text}

        handle = display(bar(first), raw=True, display_id=True)
        return lambda view: handle.update(bar(view), raw=True)


def verdict(status: str, progress: Progress, already: bool = False) -> str:
    speed = f", {progress.sps:,.0f} steps/s" if progress.sps and not already else ""
    title = status.replace("_", " ").capitalize() + " already" * already
    return f"{title}: {progress.global_step:,} steps in {progress.wall_seconds:,.1f} s{speed}, {returns_of(progress)}"


def returns_of(progress: Progress) -> str:
    if progress.episodic_return is None:
        words = "no episode has ended"
    else:
        words = f"return {readable(progress.episodic_return)}"
    return words if progress.eval_return is None else f"{words} (eval {readable(progress.eval_return)})"


def _short(count: float) -> str:
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= 0.9995 * size:
            return f"{count / size:.3g}{unit}"
    return f"{count:.0f}"
