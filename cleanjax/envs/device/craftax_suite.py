"""Craftax, which has gymnax's interface."""

import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from functools import cached_property
from importlib import import_module
from typing import Any

import jax
import numpy as np
from jax import Array

from cleanjax.envs.device.gymnax_suite import GymnaxAdapter

BLOCK_PIXELS = 64


class CraftaxAdapter(GymnaxAdapter):
    LIMIT = "max_timesteps"

    @staticmethod
    def names() -> Iterable[str]:
        return [f"Craftax-{game}{view}-v1" for game in ("Classic-", "") for view in ("Symbolic", "Pixels")]

    @staticmethod
    def make(name: str, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        from craftax.craftax_env import make_craftax_env_from_name

        # It reports on its textures, which would spoil `eval --json`.
        with redirect_stdout(sys.stderr):
            return make_craftax_env_from_name(name, auto_reset=False), kwargs

    def _ends(self, state: Any, action: Any, key: Array, after: Any, params: Any) -> Array:
        # A second step would double a long compilation.
        return self._env.is_terminal(after, params)

    def draw(self, state: Any, obs: Any) -> np.ndarray:
        return np.asarray(self._renderer(state))

    @cached_property
    def _renderer(self) -> Callable[[Any], Array]:
        game = "craftax_classic" if "craftax_classic" in type(self._params).__module__ else "craftax"
        return jax.jit(import_module(f"craftax.{game}.renderer").make_craftax_pixel_renderer(BLOCK_PIXELS))
