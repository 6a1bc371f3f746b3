"""One environment that can be filmed, with no display."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from cleanjax.envs.batch import EnvBatch, EnvSpec
from cleanjax.envs.games import GameBatch
from cleanjax.envs.pools import PoolBatch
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
    "MiniGrid|BabyAI": 10,
    "FrozenLake|Taxi|CliffWalking|Blackjack": 4,
}
# Frames per second of the games themselves.
ATARI_FPS, DOOM_FPS = 60, 35
RENDER_ONCE = (
    "import envpool, sys; e = envpool.make_gymnasium(sys.argv[1], render_mode='rgb_array'); e.reset(); e.render()"
)


class Camera(NamedTuple):
    batch: EnvBatch
    frame: Callable[[], np.ndarray]
    fps: float


@contextmanager
def open_camera(spec: EnvSpec, seed: int) -> Iterator[Camera]:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    filmed = replace(spec, kwargs=spec.kwargs | {"render_mode": "rgb_array"})
    with ExitStack() as stack:
        if spec.backend == "envpool":
            _check_opengl(spec)
            pools = stack.enter_context(closing(PoolBatch(filmed, [seed], 1, newest_frame=False)))
            yield Camera(pools, _checked(spec, lambda: np.asarray(pools.pool.render())[0]), _envpool_fps(spec))
            return
        if spec.family == "vizdoom":
            stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        try:
            games = stack.enter_context(closing(GameBatch(filmed, [seed])))
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
            raise UsageError(f"{spec.env_id} cannot be filmed: it takes no render_mode") from None
        env = games.games[0].env
        fps = getattr(env, "metadata", {}).get("render_fps") or DEFAULT_FPS
        if spec.family == "vizdoom":
            fps = DOOM_FPS / env.unwrapped.frame_skip
        yield Camera(games, _checked(spec, env.render), fps)


def _envpool_fps(spec: EnvSpec) -> float:
    if spec.family == "atari":
        return ATARI_FPS / spec.kwargs.get("frame_skip", 4)
    return next((fps for names, fps in STEPS_PER_SECOND.items() if re.match(names, spec.task)), DEFAULT_FPS)


def _check_opengl(spec: EnvSpec) -> None:
    """Without OpenGL, MuJoCo ends the process with no exception, so another process tries first."""
    if spec.family == "mujoco":
        trial = subprocess.run([sys.executable, "-c", RENDER_ONCE, spec.task], capture_output=True, input=b"")
        if trial.returncode:
            raise UsageError(f"{spec.env_id} cannot be filmed without OpenGL; on Debian: apt install libegl1 libgl1")


def _checked(spec: EnvSpec, render: Callable[[], Any]) -> Callable[[], np.ndarray]:
    def frame() -> np.ndarray:
        try:
            picture = np.asarray(render())
        except (RuntimeError, gymnasium.error.Error) as error:
            raise UsageError(f"{spec.env_id} cannot be filmed: {error or 'it does not render'}") from None
        if picture.ndim != 3 or picture.shape[2] < 3:
            raise UsageError(f"{spec.env_id} cannot be filmed: render() gives no RGB picture")
        return np.array(picture[..., :3], np.uint8)

    return frame
