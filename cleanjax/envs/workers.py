"""Gymnasium and PettingZoo environments in worker processes, several to a worker: the trainer's side."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np

from cleanjax.envs import worker_process
from cleanjax.envs.batch import EnvSpec, TimeStep
from cleanjax.envs.copying import pickled
from cleanjax.envs.worker_process import WorkerError
from cleanjax.process_tree import ProcessTree

# How long `close` waits for a step that is under way, and then for the environments' own `close`.
STEP_SECONDS, CLOSE_SECONDS = 5.0, 120.0
# The path comes first, since it may be what finds this package.
START = f"import sys; sys.path[:] = sys.argv[3:]; import {worker_process.__name__} as worker; worker.main()"


class Worker:
    def __init__(self, own_folder: bool, environ: Mapping[str, str] | None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="cleanjax-") if own_folder else None
        folder = self._folder.name if self._folder else ""
        self._connection, theirs = Pipe()
        path = [str(Path(entry).absolute()) for entry in sys.path]
        # A fresh interpreter, which imports neither the script nor JAX. In a session of its own, it is spared the
        # terminal's Ctrl-C. Nothing is written to its input, whose end tells its guard that this process has gone.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", START, str(theirs.fileno()), folder, *path],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env=environ,
            )
        self._tree = ProcessTree(self._process.pid)
        self._killing, self._killed = threading.Lock(), False

    def send(self, message: Any) -> None:
        # A worker that has died is reported by `recv`.
        with suppress(OSError):
            self._connection.send(message)

    def recv(self) -> Any:
        try:
            answer = self._connection.recv()
        except EOFError, OSError:
            raise WorkerError(f"an environment's worker ended with status {self._process.wait()}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def ask_to_close(self) -> None:
        self._tree.survivors()
        self.send(None)

    def starts_closing(self, deadline: float) -> bool:
        with suppress(EOFError, OSError):
            # An answer that nobody has read may come first, and may be too large for the pipe.
            while self._connection.poll(max(0, deadline - time.monotonic())):
                if self._connection.recv() is None:
                    return True
        return False

    def end_by(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        self.kill()

    def kill(self) -> None:
        # Only once: afterwards its number may belong to another process.
        with self._killing:
            if not self._killed:
                self._killed = True
                self._tree.kill()
                self._process.wait()
                if self._folder:
                    self._folder.cleanup()

    def release(self) -> None:
        self.kill()
        self._connection.close()
        if self._process.stdin:
            self._process.stdin.close()


class WorkerBatch:
    def __init__(
        self, spec: EnvSpec, seeds: Sequence[int], workers: int, environ: Mapping[str, str] | None = None
    ) -> None:
        shares = np.array_split(seeds, min(workers, len(seeds)))
        self._first_rows = np.cumsum([0, *(len(share) * spec.agents for share in shares[:-1])]).tolist()
        self._first_envs = [row // spec.agents for row in self._first_rows]
        self._workers: list[Worker] = []
        self._answer: TimeStep | None = None
        description = pickled(spec, spec.env_id)
        try:
            for _ in shares:
                # ViZDoom's engines write into the working directory, and crash when two race to do so.
                self._workers.append(Worker(spec.family == "vizdoom", environ))
            for worker, share in zip(self._workers, shares, strict=True):
                worker.send((description, share.tolist()))
        except BaseException:
            self._release()
            raise

    def send(self, actions: Sequence[np.ndarray]) -> None:
        shares = zip(*(np.split(array, self._first_rows[1:]) for array in actions), strict=True)
        for worker, share in zip(self._workers, shares, strict=True):
            worker.send(share)
        self._answer = None

    def recv(self) -> TimeStep:
        if self._answer is None:
            self._answer = self._gather()
        return self._answer

    def abandon(self, envs: np.ndarray) -> None:
        for worker, share in zip(self._workers, np.split(envs, self._first_envs[1:]), strict=True):
            worker.send(methodcaller("abandon", share))
            worker.recv()

    def _gather(self) -> TimeStep:
        obs, *arrays, _, infos = zip(*(worker.recv() for worker in self._workers), strict=True)
        info = {
            first + row: numbers
            for first, own in zip(self._first_rows, infos, strict=True)
            for row, numbers in (own or {}).items()
        }
        joined = tuple(map(np.concatenate, zip(*obs, strict=True)))
        return TimeStep._make([joined, *map(np.concatenate, arrays), None, info or None])

    def ask[T](self, question: Callable[[Any], T]) -> T:
        """Calls `question` on the first environment, after the step that is under way."""
        self.recv()
        self._workers[0].send(methodcaller("ask", question))
        return self._workers[0].recv()

    def close(self) -> None:
        try:
            for worker in self._workers:
                worker.ask_to_close()
            now = time.monotonic()
            for worker in [worker for worker in self._workers if worker.starts_closing(now + STEP_SECONDS)]:
                worker.end_by(now + CLOSE_SECONDS)
        finally:
            self._release()

    def abort(self) -> None:
        for worker in self._workers:
            worker.kill()

    def _release(self) -> None:
        for worker in self._workers:
            worker.release()
