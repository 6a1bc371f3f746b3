"""gymnax, through `reset_env` and `step_env`. Its `step` always computes a reset, and hides the final observation."""

from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from cleanjax.envs.device.adapter import Adapter, Transition, draw_planes, pixels_of, split_ending, with_changes
from cleanjax.envs.jax_suites import split_settings
from cleanjax.envs.spaces import Declared


class GymnaxAdapter(Adapter):
    LIMIT = "max_steps_in_episode"

    def __init__(self, env: Any, parameters: dict[str, Any], limit: int | None) -> None:
        self._env, params = env if isinstance(env, tuple) else (env, env.default_params)
        replaced = {self.LIMIT: limit} if limit and hasattr(params, self.LIMIT) else {}
        self._params = with_changes(params, parameters | replaced)
        self._own_limit = int(getattr(self._params, self.LIMIT, 0))
        # A subclass inherits a limit of 1, which gymnax before 1.0 does not apply.
        self.limit = self._own_limit if self._own_limit > 1 else None
        self._is_minatar = ".minatar." in type(self._env).__module__
        observation = _converted(self._env.observation_space(self._params))
        if self._is_minatar:
            # Its 0s and 1s are declared as floats, which take four times the room.
            observation = spaces.Box(0, 1, observation.shape, np.uint8)
        self.declared = Declared(observation, _converted(self._env.action_space(self._params)))

    @staticmethod
    def names() -> Iterable[str]:
        import gymnax

        return gymnax.registered_envs

    @staticmethod
    def make(name: str, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        import gymnax

        made = gymnax.make(name)
        own, parameters = split_settings(type(made[0]), kwargs)
        return gymnax.make(name, **own) if own else made, parameters

    def reset(self, key: Array) -> tuple[Any, Any]:
        obs, state = self._env.reset_env(key, self._params)
        return state, obs

    def step(self, state: Any, action: Any, key: Array, steps: Array) -> Transition:
        obs, after, reward, done, info = self._env.step_env(key, state, action, self._params)
        done, cut = jnp.asarray(done, bool).reshape(()), jnp.bool_(False)
        if self._own_limit:
            lifted = with_changes(self._params, {self.LIMIT: 2 * self._own_limit + 1})
            done, cut = split_ending(
                done, steps >= self._own_limit, lambda: self._ends(state, action, key, after, lifted).reshape(())
            )
        if hasattr(self._env, "is_truncated"):
            cut |= self._env.is_truncated(after, self._params)
        return Transition(after, obs, reward, done, cut, {name: x for name, x in info.items() if name != "discount"})

    def _ends(self, state: Any, action: Any, key: Array, after: Any, params: Any) -> Array:
        return jnp.asarray(self._env.step_env(key, state, action, params)[3])

    def draw(self, state: Any, obs: Any) -> np.ndarray:
        if self._is_minatar:
            return draw_planes(obs)
        if not hasattr(self._env, "render"):
            return super().draw(state, obs)
        drawn = self._env.render(state, self._params)
        return pixels_of(drawn[0]) if isinstance(drawn, tuple) else np.asarray(drawn)


def _converted(space: Any) -> Any:
    """Craftax has its own copy of gymnax's spaces, so they are known by their attributes."""
    if isinstance(space, spaces.Space):
        return space
    if isinstance(inner := getattr(space, "spaces", None), dict):
        return spaces.Dict({name: _converted(each) for name, each in inner.items()})
    if inner is not None:
        return spaces.Tuple(map(_converted, inner))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    shape = tuple(map(int, np.atleast_1d(space.shape)))
    low, high = (np.broadcast_to(np.asarray(bound, space.dtype), shape) for bound in (space.low, space.high))
    return spaces.Box(low, high, shape, np.dtype(space.dtype).type)
