"""A policy as one file that runs with JAX alone."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from cleanjax.atomic_files import write_atomically
from cleanjax.evaluation.inference import PLATFORMS, any_batch
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.rl.distributions import noise_width
from cleanjax.rl.spaces import flatten, nest

EXPORT_NAME = "policy.jax"


def export(policy: TrainedPolicy, path: Path) -> None:
    """`call(obs)`, or `call(obs, memory)`, gives the greedy "action", the "value" and any new "memory"."""
    spaces = policy.spaces

    def call(obs: Any, memory: Any = None) -> dict[str, Any]:
        arrays = flatten(spaces.observation, obs)
        noise = jnp.zeros((arrays[0].shape[0], noise_width(spaces)))
        action, value, memory = policy.infer(policy.arrays, arrays, memory, noise)
        result = {"action": nest(spaces.action, spaces.decode(action)), "value": value}
        return result if memory is None else result | {"memory": memory}

    obs, memory, _ = any_batch(spaces, policy.memory_size)
    shapes = [nest(spaces.observation, obs), *([] if memory is None else [memory])]
    write_atomically(path, bytes(jax.export.export(jax.jit(call), platforms=PLATFORMS)(*shapes).serialize()))
