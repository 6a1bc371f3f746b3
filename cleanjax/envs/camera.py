"""One environment that can be filmed, with no display."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from cleanjax.envs import sources, vizdoom_backend
from cleanjax.envs.batch import EnvBatch, EnvSpec, TimeStep
from cleanjax.envs.catalogue import describe, open_envs
from cleanjax.envs.copying import PicklingError
from cleanjax.envs.envpool_backend import EnvPoolBatch, suites
from cleanjax.envs.in_thread import InThreadBatch, close_env
from cleanjax.envs.workers import WorkerBatch
from cleanjax.envs.wrappers import layers
from cleanjax.errors import UsageError

DEFAULT_FPS = 30
# EnvPool does not say how long a step lasts. These are Gymnasium's rates for the same tasks.
STEPS_PER_SECOND = {
    "Hopper|Walker2d": 125,
    "Humanoid": 67,
    "CartPole|LunarLander|BipedalWalker|CarRacing|Reacher": 50,
    "Swimmer|InvertedPendulum": 25,
    "Ant|HalfCheetah|Pusher|InvertedDoublePendulum": 20,
    "Acrobot": 15,
    "MiniGrid|BabyAI|gfootball": 10,
    "FrozenLake|Taxi|CliffWalking|Blackjack": 4,
}
ATARI_FPS = 60
# EnvPool draws none of its toy tasks. These are the same tasks in Gymnasium.
DRAWN_BY_GYMNASIUM = {
    "Taxi-v3": "Taxi-v4",
    "CliffWalking-v0": "CliffWalking-v1",
    **{name: name for name in ("Taxi-v4", "FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1")},
}
RENDER_ONCE = (
    "import sys; sys.path[:] = sys.argv[2:]; from cleanjax.envs.envpool_loading import load; "
    "pool = load().make_gymnasium(sys.argv[1], render_mode='rgb_array'); pool.reset(); pool.render()"
)


class Camera(NamedTuple):
    batch: EnvBatch
    frame: Callable[[], np.ndarray]
    """The picture of the last observation that `batch.recv` gave."""
    fps: float


class MinimapBatch(EnvPoolBatch):
    """EnvPool does not draw its football, but the observation has a plane for each team and one for the ball."""

    def recv(self) -> TimeStep:
        self._step = super().recv()
        return self._step

    def minimap(self) -> np.ndarray:
        return self._step.obs[0][0, ..., :3].repeat(6, 0).repeat(6, 1)


def open_camera(spec: EnvSpec, seed: int) -> AbstractContextManager[Camera]:
    if spec.on_device:
        batch: Any = open_envs(spec, [seed])
        frame = partial(_picture, spec.env_id, draw=batch.picture)
        return nullcontext(Camera(batch, frame, spec.on_device.adapter.steps_per_second))
    if spec.factory is not None:
        return _python_camera(spec, spec.factory, seed)
    if spec.task in DRAWN_BY_GYMNASIUM and not spec.kwargs.keys() - {"max_episode_steps"}:
        twin = f"gymnasium:{DRAWN_BY_GYMNASIUM[spec.task]}"
        return open_camera(
            describe(twin, spec.kwargs, max_episode_steps=spec.max_episode_steps, stored=spec.spaces), seed
        )
    return _envpool_camera(spec, seed)


@contextmanager
def _envpool_camera(spec: EnvSpec, seed: int) -> Iterator[Camera]:
    suite = suites()[spec.task]
    if suite == "envpool.gfootball":
        with closing(MinimapBatch(spec, [seed], 1, newest_frame=False)) as football:
            yield Camera(football, football.minimap, _envpool_fps(spec))
        return
    if suite.startswith("envpool.mujoco"):
        _check_opengl(spec)
    filmed = replace(spec, kwargs=spec.kwargs | {"render_mode": "rgb_array"})
    with closing(EnvPoolBatch(filmed, [seed], 1, newest_frame=False)) as batch:
        yield Camera(batch, partial(_picture, spec.env_id, lambda: batch.pool.render()[0]), _envpool_fps(spec))


@contextmanager
def _python_camera(spec: EnvSpec, factory: sources.Factory, seed: int) -> Iterator[Camera]:
    filmed = replace(spec, factory=partial(_make_filmable, spec.env_id, factory))
    batch: WorkerBatch | InThreadBatch
    try:
        # Drawing without a display takes environment variables, and only a process of its own can be given those.
        batch = WorkerBatch(filmed, [seed], 1, _headless_environ())
    except PicklingError:
        batch = InThreadBatch(filmed, [seed])
    with closing(batch):
        fps = batch.ask(_doom_fps if spec.family == "vizdoom" else _declared_fps)
        yield Camera(batch, partial(batch.ask, partial(_rendered, spec.env_id)), fps)


def _headless_environ() -> dict[str, str]:
    environ = {"SDL_AUDIODRIVER": "dummy", **os.environ}
    # Under SDL's dummy driver, highway-env draws nothing.
    if environ.get("SDL_VIDEODRIVER", "dummy") == "dummy":
        environ["SDL_VIDEODRIVER"] = "offscreen"
    if sys.platform == "linux" and not environ.get("DISPLAY"):
        environ.setdefault("MUJOCO_GL", "egl")
    return environ


def _make_filmable(env_id: str, factory: sources.Factory, /, **kwargs: Any) -> Any:
    """An instance or a closure takes no `render_mode`, so it is set afterwards."""
    try:
        return sources.call(factory, kwargs | {"render_mode": "rgb_array"})
    except (TypeError, UsageError) as error:
        if "render_mode" not in str(error):
            raise
    env = sources.call(factory, kwargs)
    innermost = layers(env)[-1]
    modes = [*getattr(innermost, "metadata", {}).get("render_modes", ()), getattr(innermost, "render_mode", None)]
    if "rgb_array" not in modes:
        close_env(env)
        raise UsageError(
            f"{env_id} cannot be filmed: it takes no render_mode; "
            "give it one, and a render() that returns an RGB array when that is 'rgb_array'"
        )
    with suppress(AttributeError):
        innermost.render_mode = "rgb_array"
    return env


def _declared_fps(env: Any) -> float:
    return getattr(env, "metadata", {}).get("render_fps") or DEFAULT_FPS


def _doom_fps(env: Any) -> float:
    return vizdoom_backend.FRAMES_PER_SECOND / env.unwrapped.frame_skip


def _envpool_fps(spec: EnvSpec) -> float:
    if spec.family == "atari":
        return ATARI_FPS / spec.kwargs.get("frame_skip", 4)
    return next((fps for names, fps in STEPS_PER_SECOND.items() if re.match(names, spec.task)), DEFAULT_FPS)


def _check_opengl(spec: EnvSpec) -> None:
    """Without OpenGL, MuJoCo ends the process with no exception, so another process tries first."""
    command = [sys.executable, "-c", RENDER_ONCE, spec.task, *sys.path]
    if subprocess.run(command, capture_output=True, input=b"").returncode:
        raise UsageError(
            f"{spec.env_id} cannot be filmed without OpenGL; "
            "on Debian or Ubuntu: apt install libegl1 libopengl0 libgl1 libgl1-mesa-dri"
        )


def _rendered(env_id: str, env: Any) -> np.ndarray:
    return _picture(env_id, env.render)


def _picture(env_id: str, draw: Callable[[], Any]) -> np.ndarray:
    try:
        picture = np.asarray(draw())
    except (RuntimeError, gymnasium.error.Error) as error:
        raise UsageError(f"{env_id} cannot be filmed: {str(error) or 'it does not render'}") from None
    if picture.ndim != 3 or picture.shape[2] < 3:
        raise UsageError(f"{env_id} cannot be filmed: render() gives no RGB picture")
    return np.array(picture[..., :3], np.uint8)
