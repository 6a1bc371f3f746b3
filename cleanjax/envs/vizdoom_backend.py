"""The `vizdoom` package's scenarios. Its engines write into the working directory, so they run in workers."""

from typing import Any

import gymnasium
import numpy as np

MODULE = "vizdoom.gymnasium_wrapper"
FRAME_SKIP = 4
FRAMES_PER_SECOND = 35


def is_vizdoom(task: str) -> bool:
    return task.rpartition(":")[2].startswith("Vizdoom")


def make(registration: Any, **kwargs: Any) -> gymnasium.Env:
    """Shows the policy every second pixel of the engine's smallest screen: 80 x 60."""
    from vizdoom import ScreenResolution

    defaults = {"frame_skip": FRAME_SKIP, "screen_resolution": ScreenResolution.RES_160X120}
    env = gymnasium.make(registration, **defaults | kwargs)
    space: Any = env.observation_space
    screen = gymnasium.spaces.Box(0, 255, space["screen"].low[::2, ::2].shape, np.uint8)
    return gymnasium.wrappers.TransformObservation(
        env,
        lambda obs: obs | {"screen": obs["screen"][::2, ::2]},
        gymnasium.spaces.Dict({**space, "screen": screen}),
    )
