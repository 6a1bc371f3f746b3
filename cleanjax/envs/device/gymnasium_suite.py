"""Gymnasium's `FuncEnv`, which has no time limit of its own."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import gymnasium
import jax
import numpy as np
from jax import Array

from cleanjax.envs.device.adapter import Adapter, Transition, with_changes
from cleanjax.envs.spaces import Declared


class GymnasiumAdapter(Adapter):
    steps_per_second = 30.0

    def __init__(self, env: Any, parameters: dict[str, Any], limit: int | None) -> None:
        self._env, registered_limit = env if isinstance(env, tuple) else (env, None)
        self.limit = limit or registered_limit
        self.declared = Declared(self._env.observation_space, self._env.action_space)
        # Without parameters, its methods need not take any.
        self._params = [with_changes(self._env.get_default_params(), parameters)] if parameters else []

    @staticmethod
    def names() -> Iterable[str]:
        return [name for name in gymnasium.registry if name.startswith(("phys2d/", "tabular/"))]

    @staticmethod
    def make(name: str, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        env = gymnasium.make(name, disable_env_checker=True)
        return (env.unwrapped.func_env, env.spec.max_episode_steps), kwargs

    def reset(self, key: Array) -> tuple[Any, Any]:
        first, second = jax.random.split(key)
        state = self._env.initial(first, *self._params)
        return state, self._env.observation(state, second, *self._params)

    def step(self, state: Any, action: Any, key: Array, steps: Array) -> Transition:
        env, params, keys = self._env, self._params, jax.random.split(key, 4)
        after = env.transition(state, action, keys[0], *params)
        return Transition(
            after,
            env.observation(after, keys[1], *params),
            env.reward(state, action, after, keys[2], *params),
            env.terminal(after, keys[3], *params),
            False,
            env.transition_info(state, action, after, *params),
        )

    def draw(self, state: Any, obs: Any) -> np.ndarray:
        self._canvas, picture = self._env.render_image(state, self._canvas, *self._params)
        return picture

    @cached_property
    def _canvas(self) -> Any:
        return self._env.render_init()
