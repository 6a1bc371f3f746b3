"""`--eval-every`: a thread that scores one policy at a time, while training goes on."""

import queue
from collections.abc import Callable

from cleanjax.actors.env_thread import EnvThread
from cleanjax.config.settings import EvalSettings
from cleanjax.envs.batch import EnvSpec
from cleanjax.evaluation import scoring
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.storage.progress import Snapshot


class Evaluator(EnvThread):
    def __init__(
        self,
        args: EvalSettings,
        env: EnvSpec,
        policy_of: Callable[[Snapshot], TrainedPolicy],
        on_error: Callable[[BaseException], None],
    ) -> None:
        super().__init__("the evaluation", on_error)
        self.pending: Snapshot | None = None
        self._args, self._env, self._policy_of = args, env, policy_of
        self._waiting: queue.SimpleQueue[Snapshot | None] = queue.SimpleQueue()
        self._scores: queue.SimpleQueue[scoring.Score] = queue.SimpleQueue()

    def submit(self, snapshot: Snapshot) -> None:
        self.pending = snapshot
        self._waiting.put(snapshot)

    def poll(self, timeout: float) -> scoring.Score | None:
        try:
            return self._scores.get(timeout=timeout) if timeout else self._scores.get_nowait()
        except queue.Empty:
            return None

    def cancel(self) -> None:
        super().cancel()
        self._waiting.put(None)

    def work(self) -> None:
        args = self._args
        while (snapshot := self._waiting.get()) is not None:
            # The same episodes every time, so that a difference is the policy's.
            policy = self._policy_of(snapshot)
            score = scoring.score(policy, self._env, args.eval_episodes, greedy=args.eval_greedy, open_batch=self.open)
            self._scores.put(score)
