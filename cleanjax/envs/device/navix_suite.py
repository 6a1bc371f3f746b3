"""Navix, which is MiniGrid written in JAX."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from jax import Array

from cleanjax.envs.device.adapter import Adapter, Transition
from cleanjax.envs.spaces import Declared
from cleanjax.errors import UsageError

# A cell's object, colour and state are all below this, whatever their space declares.
SYMBOLS = 11


class NavixAdapter(Adapter):
    def __init__(self, env: Any, parameters: dict[str, Any], limit: int | None) -> None:
        self._env = env.replace(max_steps=limit) if limit else env
        self.limit, space = self._env.max_steps, env.observation_space
        if getattr(env.observation_fn, "__name__", "").startswith(("symbolic", "categorical")):
            observation = spaces.MultiDiscrete(np.full(space.shape, SYMBOLS))
        else:
            observation = spaces.Box(
                np.min(space.minimum), np.max(space.maximum), space.shape, np.dtype(space.dtype).type
            )
        self.declared = Declared(observation, spaces.Discrete(len(env.action_set)))

    @staticmethod
    def names() -> Iterable[str]:
        import navix

        return navix.registry()

    @staticmethod
    def make(name: str, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        import navix

        if isinstance(view := kwargs.get("observation_fn"), str):
            if not callable(function := getattr(navix.observations, view, None)):
                raise UsageError(f"--env-kwargs: navix.observations has no {view}; try symbolic_first_person")
            kwargs = kwargs | {"observation_fn": function}
        return navix.make(name, **kwargs), {}

    def reset(self, key: Array) -> tuple[Any, Any]:
        timestep = self._env.reset(key)
        return timestep, timestep.observation

    def step(self, state: Any, action: Any, key: Array, steps: Array) -> Transition:
        # Under `vmap`, its public `step` would compute a reset every time.
        after = self._env._step(state, action)
        return Transition(after, after.observation, after.reward, after.is_termination(), after.is_truncation(), {})

    def draw(self, state: Any, obs: Any) -> np.ndarray:
        return np.asarray(self._renderer(state.state))

    @cached_property
    def _renderer(self) -> Callable[[Any], Array]:
        import navix

        return jax.jit(navix.observations.rgb)
