"""Jumanji's tasks with one reward. Most of them report their time limit as a true ending."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from jax import Array

from cleanjax.envs.device.adapter import Adapter, Transition, pixels_of, split_ending
from cleanjax.envs.spaces import Declared

# An observed integer with more values than this is a count, such as of steps, and not a category.
MOST_CATEGORIES = 32


class JumanjiAdapter(Adapter):
    def __init__(self, env: Any, parameters: dict[str, Any], limit: int | None) -> None:
        from jumanji.specs import jumanji_specs_to_gym_spaces as converted

        self._env = _with_limit(env, limit) if limit and hasattr(env, "time_limit") else env
        self.limit = getattr(self._env, "time_limit", None)
        self.declared = Declared(_counts_as_numbers(converted(env.observation_spec)), converted(env.action_spec))

    @staticmethod
    def names() -> Iterable[str]:
        import jumanji

        return jumanji.registered_environments()

    @staticmethod
    def make(name: str, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        import jumanji

        return jumanji.make(name, **kwargs), {}

    def reset(self, key: Array) -> tuple[Any, Any]:
        state, timestep = self._env.reset(key)
        return state, _by_name(timestep.observation, self.declared.observation)

    def step(self, state: Any, action: Any, key: Array, steps: Array) -> Transition:
        after, timestep = self._env.step(state, action)
        ended = timestep.last() & (timestep.discount == 0).all()
        if self.limit:
            lifted = _with_limit(self._env, 2 * self.limit)
            ended, _ = split_ending(ended, steps >= self.limit, lambda: lifted.step(state, action)[1].last())
        obs = _by_name(timestep.observation, self.declared.observation)
        return Transition(after, obs, timestep.reward, ended, timestep.last() & ~ended, timestep.extras or {})

    def draw(self, state: Any, obs: Any) -> np.ndarray:
        """`render` would open a window, so this takes the one frame of an animation."""
        animation = self._env.animate([state, state])
        animation._init_draw()
        return pixels_of(animation._fig)


def _with_limit(env: Any, limit: int) -> Any:
    env = copy.copy(env)
    env.time_limit = limit
    return env


def _counts_as_numbers(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({name: _counts_as_numbers(each) for name, each in space.items()})
    if isinstance(space, spaces.Discrete) and space.n > MOST_CATEGORIES:
        return spaces.Box(0, int(space.n), ())
    return space


def _by_name(obs: Any, space: Any) -> Any:
    """Its observations are named tuples and dataclasses."""
    if not isinstance(space, spaces.Dict):
        return obs
    return {
        name: _by_name(obs[name] if isinstance(obs, Mapping) else getattr(obs, name), each)
        for name, each in space.items()
    }
