"""Stacks of the newest observations, which are kept on the device so that an environment sends each only once."""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from cleanjax.networks.carries import where_rows
from cleanjax.rl.spaces import Spaces

OlderFrames = tuple[Array | None, ...]
"""For each part of the observation: `[B, frames - 1, ...]`, or None if it is not stacked."""


def stacked_spaces(spaces: Spaces, frames: int) -> Spaces:
    if frames == 1:
        return spaces
    parts = tuple(part if part.kind == "mask" else part.stacked(frames) for part in spaces.observation)
    return replace(spaces, observation=parts)


def first_frames(spaces: Spaces, obs: Sequence[Array], frames: int) -> OlderFrames:
    """An episode's first observation stands in for those before it."""
    return tuple(
        None if part.kind == "mask" else jnp.repeat(array[:, None], frames - 1, 1)
        for part, array in zip(spaces.observation, obs, strict=True)
    )


def push(
    older: OlderFrames, obs: Sequence[Array], restarted: Array | None = None
) -> tuple[tuple[Array, ...], OlderFrames]:
    """The stacks that end in `obs`, and the older frames of the step after."""
    stacks, kept = [], []
    for frames, newest in zip(older, obs, strict=True):
        if frames is not None:
            frames = frames if restarted is None else where_rows(restarted, newest[:, None], frames)
            newest = jnp.concatenate([frames, newest[:, None]], 1)
        stacks.append(newest)
        kept.append(None if frames is None else newest[:, 1:])
    return tuple(stacks), tuple(kept)
