"""A policy as one pure function, from raw observations to actions, and that function as a file."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax._src.config import traceback_in_locations_limit

from cleanjax.networks import carries, frames
from cleanjax.networks.agent import Agent
from cleanjax.rl.arrays import fill, named
from cleanjax.rl.distributions import noise_width
from cleanjax.rl.programs import reusing
from cleanjax.rl.spaces import Spaces

PLATFORMS = ("cpu", "cuda", "tpu")


class Inference(NamedTuple):
    call: Callable[[dict[str, Any], Sequence[Any], Any, Any], tuple[Array, Array, Any]]
    """From a checkpoint's arrays, `[B, ...]` observations, the carry and noise, to action, value and carry."""
    arrays: dict[str, Any]
    """The shapes of the checkpoint's arrays that it needs."""
    carry_size: int
    """The carry holds the core's state, and then the older frames of a stack."""

    @classmethod
    def of(cls, agent: Agent) -> Inference:
        size, spaces = agent.carry_size, agent.env_spaces
        if (count := agent.settings.frame_stack) > 1:
            older = jax.eval_shape(partial(frames.first_frames, spaces, frames=count), shapes_for(spaces, 0, 1)[0])
            size += carries.packed_size(older)
        return cls(reusing(jax.jit)(partial(_infer, agent)), named({"policy": agent.shapes[0]}), size)

    @classmethod
    def read(cls, path: Path, spaces: Spaces) -> Inference:
        exported = jax.export.deserialize(bytearray(path.read_bytes()))
        (arrays, _, carry, _), _ = jax.tree.unflatten(exported.in_tree, exported.in_avals)
        inference = cls(jax.jit(exported.call), arrays, 0 if carry is None else carry.shape[1])
        # JAX may read a file that it can no longer compile.
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays)
        jax.jit(exported.call).lower(shapes, *shapes_for(spaces, inference.carry_size, 1)).compile()
        return inference

    def serialise(self, spaces: Spaces) -> bytes:
        """The network without its weights, so that a user's own can be loaded without their code."""
        return serialised(self.call, self.arrays, *shapes_for(spaces, self.carry_size))


def serialised(function: Callable[..., Any], *shapes: Any) -> bytes:
    """For every platform. The file is shared, so it must not name the source files, as it would by default."""
    with traceback_in_locations_limit(0):
        return bytes(jax.export.export(jax.jit(function), platforms=PLATFORMS)(*shapes).serialize())


def shapes_for(spaces: Spaces, carry_size: int, batch: Any = None) -> tuple[tuple[Any, ...], Any, Any]:
    """The shapes of observations, carry and noise; by default with a symbolic batch size."""
    batch = batch or jax.export.symbolic_shape("batch")[0]
    obs = tuple(jax.ShapeDtypeStruct((batch, *part.shape), part.dtype) for part in spaces.observation)
    carry = jax.ShapeDtypeStruct((batch, carry_size), np.float32) if carry_size else None
    return obs, carry, jax.ShapeDtypeStruct((batch, noise_width(spaces)), np.float32)


def _infer(agent: Agent, arrays: dict[str, Any], obs: Sequence[Array], carry: Any, noise: Array) -> tuple[Any, ...]:
    policy, size, history = fill({"policy": agent.shapes[0]}, arrays)["policy"], agent.carry_size, []
    if (count := agent.settings.frame_stack) > 1:
        obs, older = frames.push(
            carries.unpack(carry[:, size:], frames.first_frames(agent.env_spaces, obs, count)), obs
        )
        history = [carries.pack(older)]
    out = agent.step(policy, agent.observe(obs), carry[:, :size] if size else None, jnp.ones(noise.shape[0], bool))
    kept = [*([] if out.carry is None else [out.carry]), *history]
    value = agent.rewards.undo(out.value, policy.return_moments)
    return out.dist.sample(noise), value, jnp.concatenate(kept, 1) if kept else None
