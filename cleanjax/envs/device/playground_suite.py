"""MuJoCo Playground, without its wrapper, which starts every episode from one cached state."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from functools import cached_property
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from cleanjax.envs.device.adapter import Adapter, Transition
from cleanjax.envs.spaces import Declared
from cleanjax.errors import UsageError

WIDTH, HEIGHT = 480, 360
MOST_SHAPES = 10_000


class PlaygroundAdapter(Adapter):
    def __init__(self, env: Any, parameters: dict[str, Any], limit: int | None) -> None:
        if env.mjx_model.impl.value != "jax":
            raise UsageError("Playground's Warp physics cannot reset one environment of a batch; make it with impl=jax")
        self._env, self._repeat = env, env._config.get("action_repeat", 1)
        self.limit = limit or env._config.get("episode_length", 0) // self._repeat or None
        self.steps_per_second = 1 / (env.dt * self._repeat)
        obs = jax.tree.map(lambda x: spaces.Box(-np.inf, np.inf, x.shape), self._first_shapes(env))
        observation = spaces.Dict(obs) if isinstance(obs, dict) else obs
        self.declared = Declared(observation, spaces.Box(-1, 1, (env.action_size,)))

    @staticmethod
    def names() -> Iterable[str]:
        with redirect_stdout(sys.stderr):
            from mujoco_playground import registry

        return registry.ALL_ENVS

    @staticmethod
    def make(name: str, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        from mujoco_playground import registry

        config = registry.get_default_config(name).lock()
        try:
            config.update({"impl": "jax"} | kwargs)
        except (AttributeError, KeyError, TypeError) as error:
            raise UsageError(f"--env-kwargs: {str(error).splitlines()[0]}") from None
        with redirect_stdout(sys.stderr):
            return registry.load(name, config), {}

    def reset(self, key: Array) -> tuple[Any, Any]:
        state = self._env.reset(key)
        return state, state.obs

    def step(self, state: Any, action: Any, key: Array, steps: Array) -> Transition:
        reward, done = jnp.zeros(()), jnp.zeros((), bool)
        for _ in range(self._repeat):
            state = self._env.step(state, action)
            reward, done = reward + jnp.where(done, 0, state.reward), done | (state.done != 0)
        return Transition(state, state.obs, reward, done, False, state.metrics)

    def draw(self, state: Any, obs: Any) -> np.ndarray:
        """Playground's own `render` needs a display, unless MUJOCO_GL was set before it was imported."""
        import mujoco

        model, (_, context, scene, camera) = self._env.mj_model, self._studio
        data, picture = mujoco.MjData(model), np.empty((HEIGHT, WIDTH, 3), np.uint8)
        for name in ("qpos", "mocap_pos", "mocap_quat"):
            getattr(data, name)[:] = getattr(state.data, name)
        mujoco.mj_forward(model, data)
        mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
        mujoco.mjr_render(view := mujoco.MjrRect(0, 0, WIDTH, HEIGHT), scene, context)
        mujoco.mjr_readPixels(picture, None, view, context)
        return picture[::-1]

    @cached_property
    def _studio(self) -> tuple[Any, ...]:
        import mujoco

        try:
            opengl = import_module("mujoco.egl" if sys.platform == "linux" else "mujoco").GLContext(WIDTH, HEIGHT)
        except ImportError, AttributeError, RuntimeError:
            raise NotImplementedError("it needs OpenGL: apt install libegl1 libopengl0 libgl1-mesa-dri") from None
        opengl.make_current()
        model, camera = self._env.mj_model, mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, camera)
        if model.ncam:
            camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        return opengl, context, mujoco.MjvScene(model, MOST_SHAPES), camera

    @staticmethod
    def _first_shapes(env: Any) -> Any:
        return jax.eval_shape(env.reset, np.zeros(2, np.uint32)).obs
