"""From Gymnasium's spaces to the trainer's, refusing by name what it cannot learn on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from cleanjax.envs.batch import MaskSource
from cleanjax.envs.infos import MASK_KEY, MASK_KEYS
from cleanjax.envs.reading import action_line, observation_line
from cleanjax.errors import UsageError
from cleanjax.rl import missions
from cleanjax.rl.spaces import Part, Spaces

SMALLEST_IMAGE = 8
# Images of this size and more get a convolutional network by default.
LARGE_IMAGE = 36
# Larger bounds are how environments spell "unbounded".
LARGEST_BOUND = 1e9
# How many objects, colours and states a MiniGrid cell can show.
MINIGRID_CODES = (11, 6, 3)
MISSION = Part(
    ("mission",),
    "discrete",
    (missions.LENGTH,),
    "int32",
    (0,) * missions.LENGTH,
    (missions.CODES - 1,) * missions.LENGTH,
    mission=True,
)

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Declared:
    """What an environment says of itself."""

    observation: spaces.Space
    action: spaces.Space
    mask_source: MaskSource = "none"
    """Where it has a mask outside its observation."""
    minigrid: bool = False
    """Whether its `image` is MiniGrid's grid of codes."""
    mission_varies: bool | None = None
    """None unless it has a MiniGrid mission. One that never changes tells the policy nothing."""


def read_spaces(env_id: str, declared: Declared, stored: Spaces | None) -> tuple[Spaces, MaskSource]:
    """With `stored`, by whichever rules give that run's spaces: today's, or those of release 0.1."""
    if stored is None:
        return _convert(declared, old_rules=False)
    # Release 0.1 read only some of the masks outside the observation.
    unread = replace(declared, mask_source="none")
    for offered, old_rules in ((declared, True), (unread, True), (declared, False)):
        found, mask_source = _convert(offered, old_rules)
        if found == stored:
            return stored, "unread" if mask_source == "none" else mask_source
    now, then = _lines(found), _lines(stored)
    has = "; ".join(line for line in now if line not in then) or "no such part, or other bounds"
    had = "; ".join(line for line in then if line not in now) or "no such part, or other bounds"
    raise UsageError(f"{env_id} has other observations or actions than this policy: it has [{has}], not [{had}]")


def _lines(read: Spaces) -> list[str]:
    return [*(observation_line(part, "observation") for part in read.observation), *map(action_line, read.action)]


def _convert(declared: Declared, old_rules: bool) -> tuple[Spaces, MaskSource]:
    action = tuple(_action_part(path, space) for path, space in _leaves(declared.action, "action"))
    options = sum(Spaces((), action).choices)
    parts = tuple(_observation_parts(declared, options, old_rules))
    if any(part.kind == "mask" for part in parts):
        return Spaces(parts, action), "observation"
    if declared.mask_source == "none" or not options:
        return Spaces(parts, action), "none"
    inside = (replace(part, path=("observation", *part.path)) for part in parts)
    return Spaces((*inside, Part((MASK_KEY,), "mask", (options,), "bool")), action), declared.mask_source


def _observation_parts(declared: Declared, options: int, old_rules: bool) -> Iterator[Part]:
    whole: Any = declared.observation
    if not isinstance(whole, spaces.Dict) or not len(whole) or not all(isinstance(key, str) for key in whole):
        yield from (_observation_part(path, space, old_rules) for path, space in _leaves(whole, "observation"))
        return
    mask_key = next((key for key in ((MASK_KEY,) if old_rules else MASK_KEYS) if key in whole.spaces), None)
    for key, space in whole.items():
        if key == "mission" and declared.mission_varies is not None:
            if declared.mission_varies and not old_rules:
                yield MISSION
        elif key == mask_key and (space.shape is not None or not old_rules):
            yield _mask_part(key, space, options)
        elif key == "image" and declared.minigrid:
            grid = spaces.MultiDiscrete(np.broadcast_to(MINIGRID_CODES, space.shape))
            yield _observation_part((key,), grid, old_rules)
        else:
            yield from (_observation_part(*leaf, old_rules) for leaf in _leaves(space, "observation", (key,)))


def _mask_part(key: str, space: spaces.Space, options: int) -> Part:
    size = sum(int(np.prod(leaf.shape)) for _, leaf in _leaves(space, "observation", (key,)))
    if size != options:
        raise UsageError(wrong_mask(size, options))
    return Part((key,), "mask", tuple(map(int, space.shape or (size,))), "bool")


def wrong_mask(size: int, options: int) -> str:
    return (
        f"{MASK_KEY} has {size} entries, but the action space has {options} discrete options; give one entry for "
        "each option of each choice, or make the action one Discrete if the mask is over combinations"
    )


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
        old = " from the old gym package" if type(space).__module__.startswith("gym.") else ""
        raise UsageError(
            f"the {role} space{where} is a {type(space).__name__}{old}, which is not supported; use Gymnasium's Box, "
            "Discrete, MultiDiscrete, MultiBinary, or a Tuple or a Dict (with text keys) of those"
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


def _observation_part(path: Path, space: spaces.Space, old_rules: bool) -> Part:
    shape = tuple(map(int, space.shape or ()))
    if isinstance(space, spaces.MultiBinary):
        return Part(path, "vector", shape, "uint8")
    if not isinstance(space, spaces.Box):
        return replace(_discrete_part(path, space), dtype="int32")
    in_bytes = space.dtype == np.uint8
    part = Part(path, "vector", shape, "uint8" if in_bytes else "float32")
    if in_bytes:
        part = replace(part, scale=1 / max(1, int(space.high.max())))
    if len(shape) < 2 or (side := min(part.image_shape[:2])) < SMALLEST_IMAGE:
        return part
    if old_rules:
        return replace(part, kind="image") if len(shape) == 3 or (len(shape) == 2 and in_bytes) else part
    if in_bytes:
        return replace(part, kind="image")
    low, high = float(space.low.min()), float(space.high.max())
    bounded = -LARGEST_BOUND < low < high < LARGEST_BOUND
    # A table is not a picture: it is small, its columns have their own bounds or none, or it holds a graph's edges.
    edges = space.dtype.kind != "f" and high - low == 1
    if len(shape) == 2 and (side < LARGE_IMAGE or not bounded or space.high.min() < high or edges):
        return part
    if not bounded:
        return replace(part, kind="image")
    # Zero stays zero where it is within the bounds, so that loose bounds cost no precision.
    offset = min(max(0.0, low), high)
    return replace(part, kind="image", offset=offset, scale=1 / max(high - offset, offset - low))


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
