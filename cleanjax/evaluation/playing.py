"""A trained policy in its environment, on seeds that training never used."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cleanjax.actors.episodes import with_team
from cleanjax.envs import catalogue
from cleanjax.envs.batch import EnvBatch, EnvSpec, TimeStep
from cleanjax.errors import UsageError
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.rl import seeds
from cleanjax.rl.distributions import sampling_noise
from cleanjax.storage.progress import mean_info

NOISE_BLOCK = 256
# An episode that may never end is cut at this many steps, or at this multiple of training's longest.
LEAST_LIMIT, TIMES_LONGEST = 10_000, 20


class Game(NamedTuple):
    """One whole episode. With several agents it ends with the last of them, and its numbers are their means."""

    score: float
    length: int
    info: dict[str, float]


def environment_of(policy: TrainedPolicy, source: Any = None, env_kwargs: Mapping[str, Any] | None = None) -> EnvSpec:
    """The one that it was trained on, or `source`, with `env_kwargs` on top."""
    settings, trained = policy.config["settings"], policy.config["environment"]
    if source is None and trained.get("from_python"):
        raise UsageError(
            f"this policy's environment, {settings['env_id']}, was given as Python objects; give it again: "
            "--env-id module:name in a command, or cleanjax.evaluate(policy, env)"
        )
    if source is None and "::" not in settings["env_id"] and (module := settings["env_id"].rpartition(":")[0]):
        print(f"Importing {module} to make {settings['env_id']}", file=sys.stderr)
    # EnvPool's tasks share their settings, such as the size of a frame.
    related = isinstance(source, str) and (source == settings["env_id"] or trained["backend"] == "envpool")
    inherited = settings["env_kwargs"] if source is None or (related and not trained.get("from_python")) else {}
    return catalogue.describe(
        settings["env_id"] if source is None else source,
        catalogue.merge_kwargs(inherited, env_kwargs or {}),
        max_episode_steps=settings.get("max_episode_steps"),
        stored=policy.spaces,
        named=source is not None,
    )


def with_limit(env: EnvSpec, policy: TrainedPolicy, max_steps: int | None) -> tuple[EnvSpec, int | None]:
    """The environment with an end to every episode, and the length at which that cuts one short."""
    if max_steps is None and env.backend != "envpool" and env.max_episode_steps is None:
        max_steps = max(LEAST_LIMIT, TIMES_LONGEST * max(policy.progress.lengths, default=0))
    if max_steps is None or max_steps >= (env.max_episode_steps or max_steps + 1):
        return env, None
    own_limit = {"max_episode_steps": max_steps} if env.family == "atari" else {}
    return replace(env, max_episode_steps=max_steps, kwargs=env.kwargs | own_limit), max_steps


class Player:
    """Plays in one batch of environments, and adds up their games."""

    def __init__(
        self, policy: TrainedPolicy, env: EnvSpec, batch: EnvBatch, env_seeds: Sequence[int], greedy: bool
    ) -> None:
        self.games: list[list[Game]] = [[] for _ in env_seeds]
        """Each environment's finished ones."""
        self._batch, self._policy, self._greedy, self._teams = batch, policy, greedy, env.teams
        self._shape = len(env_seeds), env.agents
        self._rngs = [seeds.generator(seed, seeds.Stream.ACTIONS, i) for seed in env_seeds for i in range(env.agents)]
        self._noise: list[np.ndarray] = []
        self._carry: Any = policy.blank_carry(len(self._rngs))
        self._scores, self._lengths = np.zeros(self._shape), np.zeros(len(env_seeds), int)
        self._played, self._live = np.zeros(self._shape, bool), np.zeros(self._shape, bool)
        self._infos: list[list[dict[str, float]]] = [[] for _ in env_seeds]

    def observe(self) -> TimeStep:
        step = self._batch.recv()
        self._scores += np.where(self._live, step.score.reshape(self._shape), 0)
        self._played |= self._live
        self._lengths += self._live.any(1)
        self._live = step.live.reshape(self._shape)
        if step.game_over.any():
            self._count_endings(step)
        return step

    def act(self, step: TimeStep) -> None:
        policy = self._policy
        if not self._noise:
            block = np.stack([sampling_noise(rng, policy.spaces, NOISE_BLOCK) for rng in self._rngs], axis=1)
            self._noise = list(np.zeros_like(block) if self._greedy else block)
        action, _, carry = policy.inference.call(policy.arrays, step.obs, self._carry, self._noise.pop())
        self._carry = None if carry is None else np.where(step.live[:, None], carry, 0)
        self._batch.send(policy.spaces.decode(np.asarray(action)))

    def _count_endings(self, step: TimeStep) -> None:
        for row in np.flatnonzero(step.game_over).tolist():
            info = with_team(step.info_of(row), row, self._scores.flat[row], self._teams)
            self._infos[row // self._shape[1]].append(info)
        for index in np.flatnonzero(step.game_over.reshape(self._shape).any(1) & ~self._live.any(1)):
            if length := int(self._lengths[index]):
                score = float(self._scores[index, self._played[index]].mean())
                self.games[index].append(Game(score, length, mean_info(self._infos[index])))
            self._scores[index], self._played[index], self._lengths[index], self._infos[index] = 0, False, 0, []
