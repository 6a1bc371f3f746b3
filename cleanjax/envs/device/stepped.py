"""An environment that is written in JAX, stepped from the host like any other, to be scored or filmed."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from cleanjax.envs.batch import EnvSpec, TimeStep
from cleanjax.envs.device.stepping import NO_LIMIT, Answer, DeviceEnv, Worlds
from cleanjax.envs.infos import numbers_at
from cleanjax.rl.programs import full_precision
from cleanjax.rl.spaces import nest


class SteppedBatch:
    def __init__(self, spec: EnvSpec, seeds: Sequence[int]) -> None:
        self._env: DeviceEnv = spec.on_device
        self._limit = np.int32(spec.max_episode_steps or NO_LIMIT)
        self._seeds = np.array(seeds, np.uint32)
        self._actions: list[np.ndarray] | None = None
        self._keys: Array
        self._worlds: Worlds

    def send(self, actions: Sequence[np.ndarray]) -> None:
        self._actions = list(actions)

    def recv(self) -> TimeStep:
        if self._actions is None:
            self._worlds, self._keys = self._env.program(_first)(self._seeds)
            nothing: Any = np.zeros(len(self._seeds), bool)
            answer = Answer(nothing.astype(np.float32), nothing, nothing, {})
        else:
            self._worlds, answer, self._keys = self._env.program(_next)(
                self._worlds, self._actions, self._keys, self._limit
            )
        reward, terminated, truncated = (np.asarray(x) for x in answer[:3])
        ended = terminated | truncated
        info = {row: numbers_at(answer.info, row) for row in np.flatnonzero(ended).tolist()}
        obs = tuple(map(np.asarray, self._worlds.obs))
        return TimeStep(obs, reward, terminated, truncated, ~ended, reward, ended, info=info)

    def abandon(self, envs: np.ndarray) -> None:
        self._worlds = self._worlds.abandoned(envs)

    def picture(self) -> np.ndarray:
        """Of the first environment."""
        state, obs = jax.tree.map(lambda x: np.asarray(x)[0], self._worlds[:2])
        return self._env.adapter.draw(self._env.unpacked(state), nest(self._env.spaces.observation, obs))

    def close(self) -> None:
        """Arrays need no closing."""

    def abort(self) -> None:
        """There is no process to end."""


@full_precision
def _first(env: DeviceEnv, seeds: Array) -> tuple[Worlds, Array]:
    now, later = _split(jax.vmap(jax.random.PRNGKey)(seeds))
    return env.reset(now), later


@full_precision
def _next(env: DeviceEnv, worlds: Worlds, actions: list[Array], keys: Array, limit: Array) -> tuple[Any, ...]:
    now, later = _split(keys)
    return *env.step(worlds, actions, now, limit), later


_split = jax.vmap(jax.random.split, out_axes=1)
