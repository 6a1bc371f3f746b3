"""Notices errors in other threads and stalls, and concludes a failed run if its own thread cannot."""

import sys
import threading
import traceback
from collections.abc import Callable

from cleanjax.actors.env_thread import EnvThread
from cleanjax.errors import RunError

TICK_SECONDS = 0.25
# How long the run's thread may take to notice a failure. It cannot while it compiles or waits for a peer.
GRACE_SECONDS = 3.0


class Watchdog(threading.Thread):
    """Time is counted in ticks, so that a suspended job does not wake up to find itself stalled."""

    def __init__(self, timeout: float) -> None:
        super().__init__(name="watchdog", daemon=True)
        self.error: BaseException | None = None
        self.stacks = ""
        """Where each thread was when a stall was noticed."""
        self.peer_timeout: float | None = None
        """If set, how long the whole process may make no progress."""
        self.heartbeats = 0
        self.threads: list[EnvThread] = []
        self.checks: list[Callable[[], None]] = []
        """Each raises if something has gone wrong."""
        self.on_stuck: Callable[[], object] | None = None
        self._timeout, self._done = timeout, threading.Event()

    def fail(self, error: BaseException) -> None:
        """Keeps the first error, which is the cause of the others."""
        self.error = self.error or error

    def stop(self) -> None:
        self._done.set()

    def run(self) -> None:
        unchanged: dict[str, tuple[int, float]] = {}

        def seconds_at(name: str, count: int) -> float:
            last, seconds = unchanged.get(name, (-1, 0.0))
            unchanged[name] = count, seconds + TICK_SECONDS if count == last else 0.0
            return unchanged[name][1]

        while not self._done.wait(TICK_SECONDS):
            for check in self.checks:
                try:
                    check()
                except Exception as error:
                    self.fail(error)
            if self.error is not None:
                if seconds_at("failure", 0) >= GRACE_SECONDS and (on_stuck := self.on_stuck):
                    on_stuck()
                continue
            for thread in self.threads:
                if seconds_at(thread.name, thread.calls if thread.waiting else -1) >= self._timeout and thread.waiting:
                    self._stalled(f"{thread.name} has had no answer from its environments for {self._timeout:g} s")
            idle = seconds_at("process", self.heartbeats + sum(thread.calls for thread in self.threads))
            if (timeout := self.peer_timeout) is not None and idle >= timeout:
                self._stalled(f"nothing has moved for {timeout:g} s: a process of this run is stuck")

    def _stalled(self, message: str) -> None:
        if self.error is None:
            names = {thread.ident: thread.name for thread in threading.enumerate()}
            self.stacks = "\n".join(
                f"Thread {names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}"
                for ident, frame in sys._current_frames().items()
            )
            self.fail(RunError(f"{message} (--stall-timeout); the threads' stacks are above"))
