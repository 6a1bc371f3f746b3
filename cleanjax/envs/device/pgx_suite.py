"""Pgx's games for one player, MinAtar among them."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from jax import Array

from cleanjax.envs.device.adapter import Adapter, Transition, draw_planes
from cleanjax.envs.infos import MASK_KEY
from cleanjax.envs.spaces import Declared
from cleanjax.errors import UsageError


class PgxAdapter(Adapter):
    def __init__(self, env: Any, parameters: dict[str, Any], limit: int | None) -> None:
        if env.num_players != 1:
            raise UsageError(
                f"{env.id} has {env.num_players} players who take turns, which is not supported; "
                "write a game for one player whose step also plays the opponents' moves"
            )
        first = jax.eval_shape(env.init, np.zeros(2, np.uint32))
        shape, options = first.observation.shape, len(first.legal_action_mask)
        bits = first.observation.dtype == bool
        observation = spaces.Box(0, 1, shape, np.uint8) if bits else spaces.Box(-np.inf, np.inf, shape)
        # Every action is always legal there.
        self._env, self._is_minatar = env, str(env.id).startswith("minatar")
        self.declared = Declared(observation, spaces.Discrete(options), "none" if self._is_minatar else "state")

    @staticmethod
    def names() -> Iterable[str]:
        import pgx

        return pgx.available_envs()

    @staticmethod
    def make(name: str, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        import pgx

        env = pgx.make(name)
        return type(env)(**kwargs) if kwargs else env, {}

    def reset(self, key: Array) -> tuple[Any, Any]:
        state = self._env.init(key)
        return state, self._observe(state)

    def step(self, state: Any, action: Any, key: Array, steps: Array) -> Transition:
        state = self._env.step(state, action, key)
        return Transition(state, self._observe(state), state.rewards, state.terminated, state.truncated, {})

    def draw(self, state: Any, obs: Any) -> np.ndarray:
        return draw_planes(obs) if self._is_minatar else super().draw(state, obs)

    def _observe(self, state: Any) -> Any:
        if self._is_minatar:
            return state.observation
        return {"observation": state.observation, MASK_KEY: state.legal_action_mask}
