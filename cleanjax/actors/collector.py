"""What an actor thread needs from each of its pools, wherever that pool's environments are stepped."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cleanjax.actors.episodes import Ended, EpisodeCounter, Info
from cleanjax.actors.staggering import Stagger
from cleanjax.envs.batch import EnvSpec
from cleanjax.errors import RunError
from cleanjax.hardware.layout import Layout
from cleanjax.networks.agent import Agent
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy


class Assignment(NamedTuple):
    """What the actors collect, and where."""

    env: EnvSpec
    agent: Agent
    layout: Layout
    actor_devices: Sequence[Any]
    learner_devices: Sequence[Any]
    """This process's own."""
    first_update: int
    stored_columns: Mapping[str, np.ndarray]
    stored_policies: Sequence[Policy]
    """Both are from a checkpoint's bookmark, and are empty without one."""


class Collector:
    rounds: int
    """How often `step` is called for each rollout."""

    def __init__(self, assignment: Assignment, envs: range) -> None:
        """`envs` are the pool's global indices."""
        self._env, layout = assignment.env, assignment.layout
        self.columns = own = range(envs.start * self._env.agents, envs.stop * self._env.agents)
        self.episodes = EpisodeCounter(own, layout.columns, self._env.teams)
        self._stagger = Stagger.start(envs, layout.args.num_envs) if layout.args.stagger else None
        self.seconds: dict[str, float] = defaultdict(float)
        self.spans: dict[int, tuple[int, int]] = {}
        """For each local learner device that has some of these columns: which."""
        for learner, columns in enumerate(layout.learner_columns()):
            if common := range(max(own.start, columns.start), min(own.stop, columns.stop)):
                self.spans[learner] = (common.start - own.start, common.stop - own.start)

    def step(self, policy: Policy, number: int) -> None:
        raise NotImplementedError

    def finish(self) -> tuple[list[Rollout], Ended]:
        """A piece of the rollout for each of `spans`, and the episodes that ended in it."""
        raise NotImplementedError

    def position(self) -> Any:
        """All that the next rollout starts from, as a tree of `[columns, ...]` arrays; None if it cannot be saved."""
        return None

    def _abandon(self, envs: np.ndarray) -> None:
        """The environments at which `envs` is true ignore their next action, and start a new episode."""
        raise NotImplementedError

    def _count(
        self, score: np.ndarray, valid: np.ndarray, game_over: np.ndarray, info_at: Callable[[int, int], Info]
    ) -> Ended:
        if self._stagger:
            self._stagger, valid, abandoned = self._stagger.after(valid)
            if abandoned.any():
                self._abandon(abandoned)
        return self.episodes.count(score, valid, game_over, info_at)

    def _check(self, quantity: str, finite_by_column: np.ndarray) -> None:
        if not finite_by_column.all():
            column = self.columns[np.argwhere(~finite_by_column)[0, 0]]
            raise RunError(f"environment {column // self._env.agents} gave a NaN or infinite {quantity}")
