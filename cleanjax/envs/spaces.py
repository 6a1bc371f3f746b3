"""From Gymnasium's spaces to the trainer's, refusing by name what it cannot learn on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from cleanjax.errors import UsageError
from cleanjax.rl.spaces import Part, Spaces

MASK_KEY = "action_mask"
SMALLEST_IMAGE = 8
# Larger bounds are how environments spell "unbounded".
LARGEST_BOUND = 1e9
# How many objects, colours and states a MiniGrid cell can show.
MINIGRID_CODES = (11, 6, 3)

Path = tuple[str | int, ...]


def convert(observation: spaces.Space, action: spaces.Space, family: str = "") -> Spaces:
    if family == "minigrid" and isinstance(observation, spaces.Dict):
        grid = spaces.MultiDiscrete(np.broadcast_to(MINIGRID_CODES, observation["image"].shape or ()))
        observation = spaces.Dict(direction=observation["direction"], image=grid)
    converted = Spaces(
        tuple(_observation_part(path, space) for path, space in _leaves(observation, "observation")),
        tuple(_action_part(path, space) for path, space in _leaves(action, "action")),
    )
    for part in converted.observation:
        if part.kind == "mask" and part.size != sum(converted.choices):
            raise UsageError(
                f"{MASK_KEY} has {part.size} entries, but the action space has "
                f"{sum(converted.choices)} discrete options"
            )
    return converted


def _leaves(space: spaces.Space, role: str, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    elif isinstance(space, spaces.Dict) and len(space) and all(isinstance(key, str) for key in space):
        for key, child in space.items():
            yield from _leaves(child, role, (*path, key))
    elif isinstance(space, spaces.Tuple) and len(space):
        for index, child in enumerate(space):
            yield from _leaves(child, role, (*path, index))
    else:
        where = "".join(f"[{key!r}]" for key in path)
        raise UsageError(
            f"the {role} space{where} is a {type(space).__name__}, which is not supported; use Box, Discrete, "
            "MultiDiscrete, MultiBinary, or a Tuple or a Dict (with text keys) of those"
        )


def _discrete_part(path: Path, space: spaces.Space) -> Part:
    shape = tuple(map(int, space.shape or ()))
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.Discrete):
        low, high = np.array(space.start), np.array(space.start + space.n - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    else:
        low, high = np.zeros(shape), np.ones(shape)
    return Part(path, "discrete", shape, str(space.dtype), tuple(map(int, low.flat)), tuple(map(int, high.flat)))


def _observation_part(path: Path, space: spaces.Space) -> Part:
    shape = tuple(map(int, space.shape or ()))
    if path == (MASK_KEY,):
        return Part(path, "mask", shape, "bool")
    if isinstance(space, spaces.MultiBinary):
        return Part(path, "vector", shape, "uint8")
    if not isinstance(space, spaces.Box):
        return replace(_discrete_part(path, space), dtype="int32")
    if space.dtype == np.uint8:
        part = Part(path, "image", shape, "uint8", scale=1 / max(1, int(space.high.max())))
    else:
        part = Part(path, "image", shape, "float32")
    pictured = len(shape) == 3 or (len(shape) == 2 and space.dtype == np.uint8)
    return part if pictured and min(part.image_shape[:2]) >= SMALLEST_IMAGE else replace(part, kind="vector")


def _action_part(path: Path, space: spaces.Space) -> Part:
    if not isinstance(space, spaces.Box):
        return _discrete_part(path, space)
    if not np.issubdtype(space.low.dtype, np.floating):
        if (space.high.astype(float) - space.low).max() > 10_000:
            raise UsageError(f"the action space {space} is a Box of integers with too many values to choose from")
        return _discrete_part(path, space)
    low, high = (
        tuple(float(value) if abs(value) < LARGEST_BOUND else None for value in bound.flat)
        for bound in (space.low, space.high)
    )
    return Part(path, "vector", tuple(map(int, space.shape)), str(space.dtype), low, high)
