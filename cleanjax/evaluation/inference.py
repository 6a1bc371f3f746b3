"""A stored policy as one pure function, from raw observations to actions."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cleanjax.networks.agent import Agent
from cleanjax.rl.distributions import noise_width
from cleanjax.rl.spaces import Spaces
from cleanjax.storage import checkpoints

OWN_NETWORK = "network.jax"
PLATFORMS = ("cpu", "cuda", "tpu")

Inference = Callable[[dict[str, Any], Sequence[Any], Any, Any], tuple[Array, Array, Any]]
"""From a checkpoint's arrays, `[B, ...]` observations, memory and noise to action, value and memory."""


def inference(agent: Agent) -> tuple[Inference, dict[str, jax.ShapeDtypeStruct]]:
    """The function, and the arrays of a checkpoint that it needs."""
    template = {"policy": jax.eval_shape(lambda: agent.init(jax.random.key(0)))}

    def infer(arrays: dict[str, Any], obs: Sequence[Array], memory: Any, noise: Array) -> tuple[Array, Array, Any]:
        policy = checkpoints.fill(template, arrays)["policy"]
        out = agent.step(policy, agent.observe(obs), memory, jnp.ones(noise.shape[0], bool))
        return out.dist.sample(noise), agent.in_reward_units(policy, out.value), out.memory

    return infer, checkpoints.named(template)


def any_batch(spaces: Spaces, memory_size: int) -> tuple[tuple[Any, ...], Any, Any]:
    """The shapes of observations, memory and noise, with a symbolic batch size."""
    (batch,) = jax.export.symbolic_shape("batch")
    obs = tuple(jax.ShapeDtypeStruct((batch, *part.shape), part.dtype) for part in spaces.observation)
    memory = jax.ShapeDtypeStruct((batch, memory_size), np.float32) if memory_size else None
    return obs, memory, jax.ShapeDtypeStruct((batch, noise_width(spaces)), np.float32)


def serialise(agent: Agent) -> bytes:
    """The network without its weights, so that a user's own can be loaded without their code."""
    infer, arrays = inference(agent)
    export = jax.export.export(jax.jit(infer), platforms=PLATFORMS)
    return bytes(export(arrays, *any_batch(agent.spaces, agent.memory_size)).serialize())


def deserialise(content: bytes) -> tuple[Inference, dict[str, Any]]:
    exported = jax.export.deserialize(bytearray(content))
    (arrays, *_), _ = jax.tree.unflatten(exported.in_tree, exported.in_avals)
    return exported.call, arrays
