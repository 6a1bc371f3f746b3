"""A trained policy in its environment, on seeds that training never used."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from cleanjax.envs import catalogue
from cleanjax.envs.batch import EnvBatch, EnvSpec, TimeStep
from cleanjax.errors import UsageError
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.rl import seeds
from cleanjax.rl.distributions import sampling_noise

NOISE_BLOCK = 256


def environment_of(policy: TrainedPolicy, env_kwargs: dict[str, Any] | None = None) -> EnvSpec:
    """The one that it was trained on, with `env_kwargs` on top."""
    settings = policy.config["settings"]
    if module := settings["env_id"].rpartition(":")[0]:
        print(f"Importing {module} to make {settings['env_id']}", file=sys.stderr)
    env = catalogue.describe(settings["env_id"], settings["env_kwargs"] | (env_kwargs or {}))
    if env.spaces != policy.spaces:
        raise UsageError(f"{env.env_id} with {env.kwargs} has other observations or actions than this policy")
    return env


class Player:
    """Plays in one batch of environments, and adds up their games.

    A game of several agents ends with the last of them, and its return is their mean.
    """

    def __init__(
        self, policy: TrainedPolicy, env: EnvSpec, batch: EnvBatch, env_seeds: Sequence[int], greedy: bool
    ) -> None:
        self.batch = batch
        self.games: list[list[tuple[float, int]]] = [[] for _ in env_seeds]
        """Each environment's finished games: return and length."""
        self.lengths = np.zeros(len(env_seeds), int)
        self._policy, self._greedy, self._shape = policy, greedy, (len(env_seeds), env.agents)
        self._rngs = [seeds.generator(seed, seeds.Stream.ACTIONS, i) for seed in env_seeds for i in range(env.agents)]
        self._noise: list[np.ndarray] = []
        self._memory: Any = policy.blank_memory(len(self._rngs))
        self._scores, self._played = np.zeros(self._shape), np.zeros(self._shape, bool)
        self._live = np.zeros(self._shape, bool)

    def observe(self) -> TimeStep:
        step = self.batch.recv()
        self._scores += np.where(self._live, step.score.reshape(self._shape), 0)
        self._played |= self._live
        self.lengths += self._live.any(1)
        self._live = step.live.reshape(self._shape)
        for index in np.flatnonzero(step.game_over.reshape(self._shape).any(1) & ~self._live.any(1)):
            if self.lengths[index]:
                self.games[index].append(
                    (float(self._scores[index, self._played[index]].mean()), int(self.lengths[index]))
                )
            self._scores[index], self._played[index], self.lengths[index] = 0, False, 0
        return step

    def act(self, step: TimeStep) -> None:
        policy = self._policy
        if not self._noise:
            block = np.stack([sampling_noise(rng, policy.spaces, NOISE_BLOCK) for rng in self._rngs], axis=1)
            self._noise = list(np.zeros_like(block) if self._greedy else block)
        action, _, memory = policy.infer(policy.arrays, step.obs, self._memory, self._noise.pop())
        self._memory = None if memory is None else np.asarray(memory) * step.live[:, None]
        self.batch.send(policy.spaces.decode(np.asarray(action)))
