"""A thread that steps environments, any of which may be slow, or never answer."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cleanjax.envs.batch import EnvBatch, EnvSpec, TimeStep
from cleanjax.envs.catalogue import open_envs

# How long a cancelled thread may stay inside a step, and how long it may take to close its environments.
STEP_SECONDS, CLOSE_SECONDS = 3.0, 30.0


class Cancelled(BaseException):
    """Leaves a thread's work at its next call to its environments."""


class EnvThread(threading.Thread):
    """`calls` and `waiting` tell the watchdog whether its environments answer."""

    def __init__(self, name: str, on_error: Callable[[BaseException], None]) -> None:
        super().__init__(name=name, daemon=True)
        self.calls, self.waiting = 0, False
        self._on_error = on_error
        self._cancelled_at: float | None = None
        self._batches: list[EnvBatch] = []

    def work(self) -> None:
        raise NotImplementedError

    def run(self) -> None:
        try:
            self.work()
        except BaseException as error:
            if self._cancelled_at is None:
                self._on_error(error)
        finally:
            while self._batches:
                self.close(self._batches[-1])

    def open(self, spec: EnvSpec, seeds: Sequence[int], workers: int | None, newest_frame: bool = False) -> EnvBatch:
        self._batches.append(batch := self.ask(open_envs, spec, seeds, workers, newest_frame))
        return WatchedBatch(batch, self)

    def close(self, batch: EnvBatch) -> None:
        try:
            batch.close()
        finally:
            self._batches.remove(batch)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._cancelled_at is not None:
            raise Cancelled
        self.calls += 1
        self.waiting = True
        try:
            return function(*arguments)
        finally:
            self.waiting = False

    def cancel(self) -> None:
        """Returns at once."""
        self._cancelled_at = self._cancelled_at or time.monotonic()

    def has_left(self) -> bool:
        """Waits for it. If its environments will not let it go, their processes are ended, and it stays behind."""
        self.cancel()
        assert self._cancelled_at is not None
        while self.is_alive():
            if time.monotonic() - self._cancelled_at > (STEP_SECONDS if self.waiting else CLOSE_SECONDS):
                for batch in list(self._batches):
                    batch.abort()
                self.join(0.5)
                break
            self.join(0.05)
        return not self.is_alive()


class WatchedBatch:
    def __init__(self, batch: EnvBatch, thread: EnvThread) -> None:
        self._batch, self._thread = batch, thread

    def send(self, actions: Sequence[np.ndarray]) -> None:
        self._thread.ask(self._batch.send, actions)

    def recv(self) -> TimeStep:
        return self._thread.ask(self._batch.recv)

    def abandon(self, envs: np.ndarray) -> None:
        self._thread.ask(self._batch.abandon, envs)

    def close(self) -> None:
        self._thread.close(self._batch)

    def abort(self) -> None:
        self._batch.abort()
