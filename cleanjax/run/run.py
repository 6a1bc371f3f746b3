"""A run as its script sees it: the settings, the updates to make, and where their results go."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from cleanjax.actors.collector import Assignment
from cleanjax.actors.env_thread import EnvThread
from cleanjax.actors.episodes import Balance, Ended
from cleanjax.actors.threads import ActorTeam, Outcome
from cleanjax.config.schedules import scheduled
from cleanjax.config.settings import Settings
from cleanjax.errors import RunError
from cleanjax.hardware import cluster
from cleanjax.hardware.placement import Placement
from cleanjax.learner.learner import DeviceLearner
from cleanjax.rl.state import State
from cleanjax.run import tally
from cleanjax.run.configure import Plan
from cleanjax.run.display import Display, View
from cleanjax.run.journal import Journal
from cleanjax.run.request import Request, Update
from cleanjax.run.start import Start
from cleanjax.run.watchdog import Watchdog
from cleanjax.storage.bookmark import Bookmark
from cleanjax.storage.metrics import Point, log_point
from cleanjax.storage.progress import Progress, Snapshot

# An update that runs this far past --train-for-seconds is abandoned.
OVERTIME_SECONDS = 10.0
# Peers get this long for their first update, which compiles.
FIRST_UPDATE_SECONDS = 1800.0


class Stop(BaseException):
    """Leaves the script's loop in the middle of an update."""


class Run[S: Settings]:
    """A script uses `args`, `agent`, `progress`, `updates`, `coefficients` and `record`."""

    def __init__(
        self,
        plan: Plan[S],
        request: Request,
        start: Start,
        journal: Journal | None,
        watchdog: Watchdog,
        display: Display,
    ) -> None:
        self.args, self.agent, self.progress = plan.args, plan.agent, start.progress
        self.request, self.placement = request, Placement(plan.layout)
        self.status: str | None = None
        self.signal = 0
        """The one that stopped this process, or another of the run."""
        self.completed: tuple[State, Progress] | None = None
        """The newest whole state, from when the script has made its first."""
        self.bookmark: Bookmark | None = None
        """That of `completed`, if the environments have one and every process has given its part."""
        self.actors: ActorTeam | None = None
        self.learner: DeviceLearner | None = None
        self.cleanup = ExitStack()
        self._plan, self._start, self._journal, self._watchdog, self._display = plan, start, journal, watchdog, display
        self._started = plan.started - start.progress.wall_seconds
        self._phase, self._callback_says_stop = "starting", False
        self._first_update: Progress | None = None
        self._outcome, self._arrived = Outcome(Ended(), Balance(), {}), 0.0

    def updates(self) -> Iterator[int]:
        """Counts from 1, or from where the run stopped, until a stop condition holds."""
        if self.status is None:
            self._display.say(self.placement.summary())
            self._display.show(self._view)
            self._expect_peers(max(FIRST_UPDATE_SECONDS, self.args.stall_timeout))
            if self._target_needs_evaluation:
                self.await_evaluation()
                self.status = self._stop_reason(tally.Wishes())
        while self.status is None:
            update = self.progress.update + 1
            yield update
            if self.progress.update != update:
                raise RunError("the script's loop must call run.record once for each update")

    def coefficients(self, rate_scale: float = 1.0) -> dict[str, float]:
        """The learning rates and entropy coefficient of the update under way. `rate_scale` is for the actor's."""
        coefs = scheduled(self.args, self.progress.update, self._plan.layout.batch_size)
        return coefs | {"learning_rate": coefs["learning_rate"] * rate_scale}

    def record(self, state: State, coefs: dict[str, float], metrics: dict[str, float]) -> None:
        """Ends an update: checks it, logs it, saves it if that is due, and decides whether to go on."""
        (ended, balance, seconds, _), journal, before = self._outcome, self._journal, self.progress
        self._outcome = self._outcome._replace(episodes=Ended())
        seconds = seconds | {"training_time": time.perf_counter() - self._arrived}
        metrics = {name: value if isinstance(value, int) else float(value) for name, value in metrics.items()}
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise RunError(f"{', '.join(broken)}: NaN or infinite in update {before.update + 1}")

        due = journal is not None and journal.recorder.is_due()
        wishes = tally.Wishes(self.request.signals.received, self._callback_says_stop, due)
        progress, wishes = tally.advance(
            before, self._plan.layout.batch_size, self.wall_seconds, ended, balance, wishes
        )
        alone = self._plan.layout.processes == 1
        self.bookmark = self._own_bookmark() if alone else None
        self._complete(state, self._timed(progress))
        self._expect_peers(self.args.stall_timeout)
        point, every = log_point(self.progress, charts=coefs, losses=metrics, stats=seconds), self.args.eval_every
        evaluates = every is not None and progress.global_step // every > before.global_step // every
        if journal:
            # The last point is logged before its checkpoint exists, so that no kill comes between them.
            must_log = evaluates or self.progress.sps is None or self._stop_reason(wishes) is not None
            journal.add_update(Snapshot(self.progress, state.policy), point, must_log)
            self._complete(state, journal.with_evaluation(self.progress))
        if evaluates:
            self.evaluate(wait=self._target_needs_evaluation)

        self._call_back(state, point)
        if alone:
            wishes = wishes._replace(by_callback=self._callback_says_stop)
        self.signal, self.status = wishes.signal, self._stop_reason(wishes)
        if not alone and (self.status or wishes.save) and (own := self._own_bookmark()):
            self.bookmark = own.of_all(cluster.exchange)
        if journal and self.status is None and wishes.save:
            journal.recorder.save_in_background(journal.keepsake(state, self.progress, self.bookmark))

    # What the learner and the actors need.

    @property
    def updates_done(self) -> int:
        return self.progress.update

    @property
    def updates_left(self) -> int:
        return 0 if self.status else self._plan.last_update - self.progress.update

    def restore(self, fresh: State, extras: Callable[..., dict[str, Any]]) -> State:
        state = self._start.restore(fresh, extras)
        self.status = self._start.status
        self._complete(state, self.progress)
        if self._journal and (evaluator := self._journal.evaluator):
            self.supervise(evaluator)
            if self._start.unscored:
                evaluator.submit(self._start.unscored)
        return state

    def assignment(self) -> Assignment:
        layout, actors, learners = self.placement.settled()
        start = self._start
        stored = start.bookmark.columns, start.awaited_policies
        return Assignment(self._plan.env, self.agent, layout, actors, learners, start.progress.update, *stored)

    @property
    def discounted_rewards(self) -> Any:
        return self._start.bookmark.columns.get("discounted_rewards")

    def shares_devices(self) -> bool:
        return self.placement.is_shared and not self._plan.env.on_device

    def supervise(self, thread: EnvThread) -> None:
        self._watchdog.threads.append(thread)
        thread.start()

    def fail(self, error: BaseException) -> None:
        self._watchdog.fail(error)

    def heartbeat(self, phase: str, advanced: bool = True) -> None:
        """Called often within an update: shows what is going on, and gives the update up if need be."""
        self._phase = phase
        self._watchdog.heartbeats += advanced
        if self._watchdog.error is not None:
            raise Stop
        # Several processes can stop only together, between updates.
        if self._plan.layout.processes == 1 and self.status is None:
            self.signal = self.request.signals.received
            if self.signal or self.wall_seconds > (self.args.train_for_seconds or math.inf) + OVERTIME_SECONDS:
                self.status = "interrupted" if self.signal else "time_limit"
                raise Stop

    def rollout_arrived(self, outcome: Outcome) -> None:
        self._outcome = outcome._replace(episodes=Ended.of([self._outcome.episodes, outcome.episodes]))
        self._arrived, self._phase = time.perf_counter(), "learning" if self._first_update else "compiling"

    # What the run's ending needs too.

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._started

    def evaluate(self, wait: bool) -> None:
        """Starts scoring the newest policy, once the one before has its score."""
        self.await_evaluation()
        evaluator, progress = self._journal and self._journal.evaluator, self.progress
        if evaluator and self.completed and progress.evaluated_update != progress.update:
            evaluator.submit(Snapshot(progress, self.completed[0].policy))
        if wait:
            self.await_evaluation()

    def await_evaluation(self) -> None:
        """Process 0 keeps telling the others that it is busy, so that they do not take it for stuck."""
        journal, busy = self._journal, True
        while busy and self.completed:
            progress = journal.with_evaluation(self.progress, timeout=0.1) if journal else self.progress
            scored = {"eval_return": progress.eval_return, "evaluated_update": progress.evaluated_update}
            news: dict[str, Any] = scored | {"busy": bool(journal and journal.is_evaluating)}
            # Once the run has ended, the others have left.
            news = dict(cluster.exchange(news)[0]) if self.status is None else news
            busy = news.pop("busy")
            self._complete(self.completed[0], replace(progress, **news))
            if busy:
                self.heartbeat("evaluating")

    @property
    def _target_needs_evaluation(self) -> bool:
        """Training then waits for each score, so that it ends with the very policy that reached the target."""
        return self.args.eval_every is not None and self.args.target_return is not None

    def _own_bookmark(self) -> Bookmark | None:
        if not ((env := self._plan.env.on_device) and self.actors and self.learner and self._outcome.positions):
            return None
        return Bookmark(self._outcome.positions, self.learner.discounted_rewards, self.actors.awaited, env.signature)

    def _complete(self, state: State, progress: Progress) -> None:
        self.completed, self.progress = (state, progress), progress

    def _timed(self, progress: Progress) -> Progress:
        """Speed is counted from this process's first update, which compiles."""
        first = self._first_update = self._first_update or progress
        steps, seconds = progress.global_step - first.global_step, progress.wall_seconds - first.wall_seconds
        return replace(progress, sps=steps / seconds if steps else None)

    def _stop_reason(self, wishes: tally.Wishes) -> str | None:
        return tally.stop_reason(self.args, self.progress, self._plan.last_update, wishes)

    def _call_back(self, state: State, point: Point) -> None:
        if callback := self.request.callback:
            progress, metrics = self.progress, point | (self._journal.evaluation if self._journal else {})
            policy = partial(self._start.policy_of, Snapshot(progress, state.policy))
            answer = callback(Update(progress.update, progress.global_step, metrics, policy))
            self._callback_says_stop |= answer is not None and not answer

    def _expect_peers(self, timeout: float) -> None:
        if self._plan.layout.processes > 1:
            self._watchdog.peer_timeout = timeout

    def _view(self) -> View:
        return View(self.progress, self._plan.last_update * self._plan.layout.batch_size, self._phase)
