"""A run as its script sees it: the settings, the updates to make, and where their results go."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, Generic, TypeVar

import numpy as np

from cleanjax.actors import episodes
from cleanjax.config.schedules import scheduled
from cleanjax.config.settings import Settings
from cleanjax.envs.batch import EnvSpec
from cleanjax.errors import RunError
from cleanjax.hardware import cluster
from cleanjax.hardware.layout import Layout
from cleanjax.networks.agent import Agent
from cleanjax.rl.state import Policy, State
from cleanjax.run.display import Display
from cleanjax.run.watchdog import Watchdog
from cleanjax.storage import checkpoints
from cleanjax.storage.progress import Progress
from cleanjax.storage.recorder import Recorder

S = TypeVar("S", bound=Settings)

# An update that runs this far past --train-for-seconds is abandoned.
OVERTIME_SECONDS = 10.0
# Peers get this long for their first update, which compiles.
FIRST_UPDATE_SECONDS = 1800.0
# What the processes tell each other after each update.
REPORT = np.dtype(
    [
        ("signal", np.int64),
        ("seconds", np.float64),
        ("ended", np.int64),
        ("newest", episodes.EPISODE, episodes.WINDOW),
    ]
)


class Stop(BaseException):
    """Leaves the script's loop in the middle of an update."""


class Run(Generic[S]):
    def __init__(
        self,
        args: S,
        env: EnvSpec,
        layout: Layout,
        agent: Agent,
        display: Display,
        watchdog: Watchdog,
        started: float,
    ) -> None:
        self.args, self.env, self.layout, self.agent = args, env, layout, agent
        self.display, self.watchdog = display, watchdog
        self.recorder: Recorder | None = None
        self.last_update = args.total_timesteps // layout.batch_size
        self.completed: tuple[State, Progress] | None = None
        """The newest whole state. None until training starts."""
        self.progress = Progress()
        self.status: str | None = None
        self.signal = 0
        self.phase = "starting"
        self.cleanup = ExitStack()
        self._started = started
        self._stored: dict[str, np.ndarray] = {}
        self._first_update_done: Progress | None = None
        self._unlogged: dict[str, float] | None = None
        self._arrival: tuple[list[np.ndarray], dict[str, float], float] = ([], {}, 0.0)

    @property
    def folder(self) -> Path | None:
        """None on every process but the first."""
        return self.recorder.folder.path if self.recorder else None

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def sps(self) -> float | None:
        """Steps per second since this process's first update, which compiles."""
        first, now = self._first_update_done, self.progress
        if first is None or first.update == now.update:
            return None
        return (now.global_step - first.global_step) / (now.wall_seconds - first.wall_seconds)

    def find_start(self) -> None:
        start = cluster.from_first(lambda: self.recorder and self.recorder.find_start())
        self._stored = start.get("arrays", {})
        if "progress" in start:
            self.progress = Progress(**start["progress"])
            self._started -= self.progress.wall_seconds
            self.status = self._stop_reason(signal=0)
            if self.status:
                self.last_update = self.progress.update
            else:
                self.display.say(f"Resuming after update {self.progress.update}, step {self.progress.global_step:,}")

    def restore(self, fresh: State, extras: Callable[[Policy], dict[str, Any]]) -> State:
        """The checkpoint's state, or a new one: with the policy and optimiser of `--init-from`, if given."""
        stored, self._stored = self._stored, {}
        if stored and not self.progress.update:
            fresh = checkpoints.fill(fresh, stored)
        state = fresh.with_extras(**extras(fresh.policy))
        if self.progress.update:
            state = checkpoints.fill(state, stored)
        elif self.layout.processes > 1:
            # Different hardware may round the initialisation differently.
            state = checkpoints.fill(state, cluster.from_first(lambda: checkpoints.named_arrays(state)))
        if self.status is None:
            if self.recorder:
                self.recorder.begin(self.progress, self.agent)
            self.completed = state, self.progress
        return state

    def updates(self) -> Iterator[int]:
        """Counts from 1, or from where the run stopped, until a stop condition holds."""
        if self.layout.processes > 1:
            self.watchdog.peer_timeout = max(FIRST_UPDATE_SECONDS, self.args.stall_timeout)
        while self.status is None:
            update = self.progress.update + 1
            yield update
            if self.progress.update != update:
                raise RunError("the script's loop must call run.record once for each update")

    def coefficients(self, rate_scale: float = 1.0) -> dict[str, float]:
        """The learning rate and entropy coefficient of the update under way."""
        coefs = scheduled(self.args, self.progress.update, self.layout.batch_size)
        return coefs | {"learning_rate": coefs["learning_rate"] * rate_scale}

    def on_exit(self, callback: Callable[[], None]) -> None:
        self.cleanup.callback(callback)

    def check(self, phase: str, advanced: bool = True) -> None:
        """Called often within an update: shows what is going on, and gives the update up if need be."""
        self.phase = phase
        self.watchdog.learner_steps += advanced
        if self.watchdog.error is not None:
            raise Stop
        # Several processes can stop only together, between updates.
        if self.layout.processes == 1:
            limit = (self.args.train_for_seconds or math.inf) + OVERTIME_SECONDS
            if self.signal or self.wall_seconds > limit:
                self.status = "interrupted" if self.signal else "time_limit"
                raise Stop

    def rollout_arrived(self, ended: list[np.ndarray], seconds: dict[str, float]) -> None:
        self._arrival = ended, seconds, time.perf_counter()
        self.phase = "learning" if self._first_update_done else "compiling"

    def record(self, state: State, coefs: dict[str, float], metrics: dict[str, float]) -> None:
        """Ends an update: checks it, logs it, saves it if that is due, and decides whether to go on."""
        ended, seconds, arrived = self._arrival
        seconds = seconds | {"training_time": time.perf_counter() - arrived}
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise RunError(f"{', '.join(broken)}: NaN or infinite in update {self.progress.update + 1}")

        signal = self._advance(ended)
        self.completed = state, self.progress
        self._first_update_done = self._first_update_done or self.progress
        self.status = self._stop_reason(signal)
        if self.layout.processes > 1:
            self.watchdog.peer_timeout = self.args.stall_timeout
        if self.recorder:
            self._unlogged = self._log_point(coefs, metrics, seconds)
            if self.progress.update % self.args.log_frequency == 0 or self.sps is None:
                self.flush_log()
            self.recorder.save_if_due(state, self.progress)

    def flush_log(self) -> None:
        point, self._unlogged = self._unlogged, None
        if self.recorder and point:
            self.recorder.log(point)

    def final_progress(self) -> Progress:
        assert self.completed is not None
        return replace(self.completed[1], wall_seconds=self.wall_seconds)

    def _advance(self, ended: list[np.ndarray]) -> int:
        """Counts the update with every process's episodes. Returns the signal that any of them has met."""
        report, newest = np.zeros((), REPORT), episodes.newest(ended)
        report["signal"], report["seconds"], report["ended"] = (
            self.signal,
            self.wall_seconds,
            sum(map(len, ended)),
        )
        report["newest"][: len(newest)] = newest
        reports = cluster.gather(report)
        newest = episodes.newest([each["newest"][: each["ended"]] for each in reports])
        steps, seconds = self.layout.batch_size, float(reports["seconds"].max())
        self.progress = self.progress.after_update(steps, seconds, int(reports["ended"].sum()), newest)
        signal = int(reports["signal"].max())
        self.signal = self.signal or signal
        return signal

    def _stop_reason(self, signal: int) -> str | None:
        """From what all processes agree on, so that they stop at the same update."""
        if self.progress.reached(self.args.target_return):
            return "target_reached"
        if self.progress.update >= self.last_update:
            return "completed"
        if self.progress.wall_seconds >= (self.args.train_for_seconds or math.inf):
            return "time_limit"
        return "interrupted" if signal else None

    def _log_point(
        self, coefs: dict[str, float], metrics: dict[str, float], seconds: dict[str, float]
    ) -> dict[str, float]:
        progress = self.progress
        point = {
            "global_step": progress.global_step,
            "update": progress.update,
            "wall_seconds": round(progress.wall_seconds, 4),
            "charts/SPS": self.sps or progress.global_step / progress.wall_seconds,
            "charts/episodes": progress.episodes,
        }
        if progress.episodic_return is not None:
            point["charts/avg_episodic_return"] = progress.episodic_return
            point["charts/avg_episodic_length"] = fmean(progress.lengths)
        for group, values in (("charts", coefs), ("losses", metrics), ("stats", seconds)):
            point |= {name if "/" in name else f"{group}/{name}": value for name, value in values.items()}
        return point
