"""Signals that ask a run to stop. They are noted, so that it can save first."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

# SLURM sends SIGUSR1 ahead of a job's time limit, and a terminal sends SIGHUP as it closes.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    """A signal has stopped the run, which is saved."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


class Signals:
    def __init__(self, numbers: Iterable[int]) -> None:
        self._numbers = tuple(numbers) if threading.current_thread() is threading.main_thread() else ()
        self.received = 0
        """The first one's number."""
        self._at_once = False

    @contextmanager
    def noted(self) -> Iterator[None]:
        previous = {number: signal.signal(number, self._note) for number in self._numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For work that can be cut off anywhere: a further signal raises `Interrupted`."""
        self._at_once = True
        try:
            yield
        finally:
            self._at_once = False

    def _note(self, number: int, _: Any) -> None:
        self.received = self.received or number
        if self._at_once:
            self._at_once = False
            raise Interrupted(number)
