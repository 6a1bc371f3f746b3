"""A policy as one file that runs without cleanjax."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from cleanjax.atomic_files import write_atomically
from cleanjax.errors import UsageError
from cleanjax.evaluation.inference import PLATFORMS, shapes_for
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.rl.distributions import noise_width
from cleanjax.rl.spaces import flatten, nest
from cleanjax.storage.folder import CONFIG, OWN_NETWORK


def export(policy: TrainedPolicy, path: Path) -> None:
    writers = {".jax": _for_jax}
    if (write := writers.get(path.suffix.lower())) is None:
        raise UsageError(f"--output {path} must be a file that ends in {' or '.join(writers)}")
    if (target := path.resolve()).name == OWN_NETWORK and target.with_name(CONFIG).exists():
        raise UsageError(f"--output {path} is a name that the run's folder keeps for itself")
    write_atomically(path, write(policy))


def _for_jax(policy: TrainedPolicy) -> bytes:
    """`call(obs)`, or `call(obs, carry)`, gives the greedy "action", the "value", and any new carry as "memory".

    It takes only what the actor sees, and has no value if the critic needs more.
    """
    spaces = policy.spaces
    seen = tuple(filter(policy.settings.actor_sees, spaces.observation))

    def call(obs: Any, carry: Any = None) -> dict[str, Any]:
        given = dict(zip(seen, flatten(seen, obs), strict=True))
        batch = given[seen[0]].shape[0]
        arrays = tuple(given.get(part, jnp.zeros((batch, *part.shape), part.dtype)) for part in spaces.observation)
        noise = jnp.zeros((batch, noise_width(spaces)))
        action, value, carry = policy.inference.call(policy.arrays, arrays, carry, noise)
        result = {"action": nest(spaces.action, spaces.decode(action))}
        result |= {"value": value} if seen == spaces.observation else {}
        return result if carry is None else result | {"memory": carry}

    obs, carry, _ = shapes_for(replace(spaces, observation=seen), policy.inference.carry_size)
    shapes = [nest(seen, obs), *([] if carry is None else [carry])]
    return bytes(jax.export.export(jax.jit(call), platforms=PLATFORMS)(*shapes).serialize())
