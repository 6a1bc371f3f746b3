"""What process 0 keeps of a run as it goes on: log points, evaluations, the best policy and checkpoints."""

import math
from dataclasses import replace

from cleanjax.config.settings import Settings
from cleanjax.errors import RunError
from cleanjax.rl.state import State
from cleanjax.run.best import BestPolicy
from cleanjax.run.evaluator import Evaluator
from cleanjax.storage import checkpoints
from cleanjax.storage.bookmark import Bookmark
from cleanjax.storage.metrics import Point
from cleanjax.storage.progress import Progress, Rank, Snapshot
from cleanjax.storage.recorder import Keepsake, Recorder

# By default every update is logged at first, so that a short run has a curve.
LEAST_POINTS, SPARSEST_LOGGING = 100, 10


class Journal:
    def __init__(self, args: Settings, recorder: Recorder, evaluator: Evaluator | None) -> None:
        self.recorder, self.evaluator, self._args = recorder, evaluator, args
        stored = checkpoints.best(recorder.path)
        self._best = BestPolicy(stored[0] if stored else None, args.num_steps, lag=1 + args.concurrency)
        self._unlogged: Point | None = None
        self.evaluation: Point = {}
        """The newest one's metrics."""

    def add_update(self, now: Snapshot, point: Point, must_log: bool) -> None:
        self._unlogged, update = point, now.progress.update
        period = self._args.log_frequency or min(max(1, update // LEAST_POINTS), SPARSEST_LOGGING)
        if must_log or update % period == 0:
            self.flush()
        if self.evaluator is None:
            self._best.judge_by_training(now)

    def flush(self) -> None:
        point, self._unlogged = self._unlogged, None
        if point and self.recorder.metrics:
            self.recorder.metrics.write(point)

    @property
    def is_evaluating(self) -> bool:
        return self.evaluator is not None and self.evaluator.pending is not None

    def with_evaluation(self, progress: Progress, timeout: float = 0) -> Progress:
        """Takes in the score of the pending evaluation, if that ends in time."""
        evaluator = self.evaluator
        if not evaluator or not (scored := evaluator.pending) or not (score := evaluator.poll(timeout)):
            return progress
        if not math.isfinite(score.mean_return):
            raise RunError("the evaluation's environment gave a NaN or infinite reward")
        self.evaluation = score.metrics
        assert self.recorder.metrics is not None
        self.recorder.metrics.amend(scored.progress, score.metrics)
        self._best.offer(scored, Rank(True, score.mean_return))
        evaluator.pending = None
        return replace(progress, eval_return=score.mean_return, evaluated_update=scored.progress.update)

    def keepsake(self, state: State, progress: Progress, bookmark: Bookmark | None) -> Keepsake:
        evaluating = self.evaluator.pending if self.evaluator else None
        return Keepsake(state, progress, self._best.found, evaluating, bookmark)
