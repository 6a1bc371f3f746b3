"""Weights & Biases, at arm's length: wandb runs in a child process, which is replaced if it dies."""

import json
import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

import psutil

from cleanjax.errors import UsageError

# -P keeps the package's own modules from shadowing libraries.
COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("tracker_process.py")))
START_SECONDS = 120.0
CLOSE_SECONDS = 20.0
MOST_RESTARTS = 5
# A dead process may not have sent its last points, so this many are offered to the next one.
REMEMBERED_POINTS = 10_000


class Tracker:
    """One wandb run. Raises `UsageError` if it cannot be opened; after that, trouble is only a warning."""

    url: str | None
    """The run's page; None when wandb is offline."""

    def __init__(
        self,
        *,
        project: str,
        entity: str | None,
        run_id: str,
        name: str,
        folder: Path,
        config: dict[str, Any],
        warn: Callable[[str], None],
    ) -> None:
        self._run = {"project": project, "entity": entity, "id": run_id, "name": name, "config": config}
        self._run["dir"] = str(folder.absolute())
        self._warn = warn
        self._waiting: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._sent: deque[dict[str, Any]] = deque(maxlen=REMEMBERED_POINTS)
        self._restarts, self._abandoned = 0, False
        self._services: list[psutil.Process] = []
        self._next_step = self._open()
        self._feeder = threading.Thread(target=self._feed, name="tracker", daemon=True)
        self._feeder.start()

    def log(self, point: dict[str, Any]) -> None:
        """`point` has a `global_step`, which may be lower than an earlier point's."""
        if self._feeder.is_alive():
            self._waiting.put({"point": dict(point)})

    def close(self, failed: bool) -> None:
        self._waiting.put({"exit_code": int(failed)})
        try:
            self._feeder.join(CLOSE_SECONDS)
            if self._feeder.is_alive():
                self._warn(f"Weights & Biases did not finish in {CLOSE_SECONDS:g} s. {self._remedy()}")
        finally:
            self._abandoned = True
            self._end()

    def _open(self) -> int:
        """Starts a process, and returns the lowest step that the run still takes."""
        # WANDB_SERVICE would lead to the service behind the caller's own runs.
        environ = {"WANDB_ERROR_REPORTING": "false", **os.environ}
        environ.pop("WANDB_SERVICE", None)
        # It has no terminal to lose, and Ctrl-C does not reach it. wandb keeps its own logs in the folder.
        self._process = process = Popen(
            COMMAND, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environ, start_new_session=True
        )
        assert process.stdout is not None
        deadline = threading.Timer(START_SECONDS, self._end)
        deadline.daemon = True
        deadline.start()
        answer: dict[str, Any] = {}
        try:
            self._send({"run": self._run, "argv": sys.argv})
            answer = json.loads(process.stdout.readline() or "{}")
        finally:
            timed_out = deadline.finished.is_set()
            deadline.cancel()
            process.stdout.close()
            if "next_step" not in answer:
                self._end()
        if "next_step" in answer:
            self.url, self._services = answer["url"], _descendants(process)
            return answer["next_step"]
        if not (answer or timed_out) and self._may_restart():
            return self._open()
        cause = answer.get("error", "it gave no answer")
        raise UsageError(f"--track: Weights & Biases did not start: {cause}. Try `wandb login`, or WANDB_MODE=offline")

    def _feed(self) -> None:
        try:
            while not self._deliver(self._waiting.get()):
                pass
        except Exception as error:
            if not self._abandoned:
                self._warn(f"Weights & Biases gets no more points ({error}). {self._remedy()}")

    def _deliver(self, message: dict[str, Any]) -> bool:
        """Whether that has finished the run."""
        last = "exit_code" in message
        if not last:
            # wandb drops a step below the newest. Charts are drawn against `global_step`, whatever the step.
            message["step"] = max(int(message["point"]["global_step"]), self._next_step)
            self._next_step = message["step"] + 1
        unsent = [message]
        while not (all(map(self._send, unsent)) and (not last or self._process.wait() == 0)):
            self._end()
            if not self._may_restart():
                raise ChildProcessError("its process keeps ending")
            lowest = self._open()
            unsent = [*(earlier for earlier in self._sent if earlier["step"] >= lowest), message]
        self._sent.append(message)
        return last

    def _may_restart(self) -> bool:
        self._restarts += 1
        return self._restarts <= MOST_RESTARTS and not self._abandoned

    def _send(self, message: dict[str, Any]) -> bool:
        assert self._process.stdin is not None
        line = json.dumps(message, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
        try:
            self._process.stdin.write(f"{line}\n".encode())
            self._process.stdin.flush()
        except OSError, ValueError:
            return False
        return True

    def _end(self) -> None:
        """Ends the process and wandb's service, which has a session of its own and may outlive it."""
        process = self._process
        for member in [*self._services, *_descendants(process)]:
            with suppress(psutil.Error):
                member.kill()
        process.kill()
        process.wait()
        with suppress(OSError):
            assert process.stdin is not None
            process.stdin.close()

    def _remedy(self) -> str:
        return f"metrics.jsonl has every point, and `wandb sync` sends what is in {self._run['dir']}/wandb"


def _descendants(process: Popen[bytes]) -> list[psutil.Process]:
    with suppress(psutil.Error):
        if process.poll() is None:
            return psutil.Process(process.pid).children(recursive=True)
    return []
