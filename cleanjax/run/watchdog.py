"""Notices errors in other threads and stalls, and ends the process if the main thread cannot."""

import faulthandler
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

from cleanjax.errors import RunError

TICK_SECONDS = 0.25
# How long the main thread may take to notice a failure. It cannot while it compiles or waits for a peer.
GRACE_SECONDS = 3.0


class Watch:
    """A context around calls that must return within the timeout."""

    def __init__(self, name: str) -> None:
        self.name, self.calls, self.waiting = name, 0, False

    def __enter__(self) -> None:
        self.calls += 1
        self.waiting = True

    def __exit__(self, *_: object) -> None:
        self.waiting = False


class Watchdog(threading.Thread):
    """Time is counted in ticks, so that a suspended job does not wake up to find itself stalled."""

    def __init__(self, timeout: float, on_tick: Callable[[], None], give_up: Callable[[], None]) -> None:
        super().__init__(name="watchdog", daemon=True)
        self.error: BaseException | None = None
        self.peer_timeout: float | None = None
        """If set, how long the whole process may make no progress."""
        self.learner_steps = 0
        self.threads_left = False
        self._timeout, self._on_tick, self._give_up = timeout, on_tick, give_up
        self._watches: list[Watch] = []
        self._done = threading.Event()

    def watch(self, name: str) -> Watch:
        self._watches.append(watch := Watch(name))
        return watch

    def fail(self, error: BaseException) -> None:
        """Keeps the first error, which is the cause of the others."""
        self.error = self.error or error

    def abandon_thread(self) -> None:
        self.threads_left = True

    def stop(self) -> None:
        self._done.set()

    def run(self) -> None:
        unchanged: dict[str, tuple[int, float]] = {}

        def seconds_at(name: str, count: int) -> float:
            last, seconds = unchanged.get(name, (-1, 0.0))
            unchanged[name] = count, seconds + TICK_SECONDS if count == last else 0.0
            return unchanged[name][1]

        while not self._done.wait(TICK_SECONDS):
            try:
                self._on_tick()
            except Exception as error:
                self.fail(error)
            if self.error is not None:
                if seconds_at("failure", 0) >= GRACE_SECONDS:
                    self._give_up()
                continue
            for watch in self._watches:
                if seconds_at(watch.name, watch.calls) >= self._timeout and watch.waiting:
                    self._stalled(f"{watch.name} has had no answer from its environments for {self._timeout:g} s")
            idle = seconds_at("process", self.learner_steps + sum(watch.calls for watch in self._watches))
            if self.peer_timeout is not None and idle >= self.peer_timeout:
                self._stalled(f"nothing has moved for {self.peer_timeout:g} s: a process of this run is stuck")

    def _stalled(self, message: str) -> None:
        if self.error is None:
            faulthandler.dump_traceback(sys.__stderr__ or sys.stderr)
            self.fail(RunError(f"{message} (--stall-timeout); the threads' stacks are above"))


def exit_now(status: int) -> NoReturn:
    """Skips Python's shutdown, which aborts under a running actor and waits minutes for lost peers."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
