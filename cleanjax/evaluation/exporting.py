"""A policy as one file that runs without cleanjax. It takes only what the actor sees."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.atomic_files import write_atomically
from cleanjax.errors import UsageError
from cleanjax.evaluation.inference import serialised, shapes_for
from cleanjax.evaluation.policy import TrainedPolicy
from cleanjax.rl.distributions import noise_width
from cleanjax.rl.spaces import Part, flatten, nest
from cleanjax.storage.folder import CONFIG, OWN_NETWORK


def export(policy: TrainedPolicy, path: Path) -> None:
    writers = {".jax": _for_jax, ".onnx": _for_onnx}
    if (write := writers.get(path.suffix.lower())) is None:
        raise UsageError(f"--output {path} must be a file that ends in {' or '.join(writers)}")
    if (target := path.resolve()).name == OWN_NETWORK and target.with_name(CONFIG).exists():
        raise UsageError(f"--output {path} is a name that the run's folder keeps for itself")
    write_atomically(path, write(policy))


def _for_jax(policy: TrainedPolicy) -> bytes:
    """`call(obs)`, or `call(obs, carry)`, gives the greedy "action", any "value", and any new carry as "memory"."""
    seen, obs, carry = _inputs(policy)

    def call(obs: Any, carry: Any = None) -> dict[str, Any]:
        actions, value, carry = _greedy_step(policy, seen, flatten(seen, obs), carry)
        result = {"action": nest(policy.spaces.action, actions), "value": value, "memory": carry}
        return {name: output for name, output in result.items() if output is not None}

    shapes = [nest(seen, obs), *([] if carry is None else [carry])]
    return serialised(call, *shapes)


def _for_onnx(policy: TrainedPolicy) -> bytes:
    # ONNX is slow to import, and nothing else needs it.
    from cleanjax.evaluation.onnx.conversion import to_onnx

    seen, obs, carry = _inputs(policy)
    exported = jax.export.export(jax.jit(partial(_greedy_step, policy, seen)), platforms=["cpu"])(obs, carry)
    outputs = [f"action.{part.name}" if part.path else "action" for part in policy.spaces.action]
    outputs += ["value"] if seen == policy.spaces.observation else []
    outputs += [] if carry is None else ["next_carry"]
    # Inputs and outputs share one set of names.
    inputs = [f"obs.{part.name}" if part.name in (*outputs, "carry") else part.name for part in seen]
    return to_onnx(exported, inputs if carry is None else [*inputs, "carry"], outputs)


def _inputs(policy: TrainedPolicy) -> tuple[tuple[Part, ...], tuple[Any, ...], Any]:
    """The parts that the actor sees, their shapes, and the carry's."""
    seen = tuple(filter(policy.settings.actor_sees, policy.spaces.observation))
    obs, carry, _ = shapes_for(replace(policy.spaces, observation=seen), policy.inference.carry_size)
    return seen, obs, carry


def _greedy_step(
    policy: TrainedPolicy, seen: tuple[Part, ...], obs: Sequence[Array], carry: Array | None
) -> tuple[list[Array], Array | None, Array | None]:
    """Each part of the action, the value unless the critic needs more than is `seen`, and the next carry."""
    spaces, given, batch = policy.spaces, dict(zip(seen, obs, strict=True)), obs[0].shape[0]
    arrays = tuple(given.get(part, jnp.zeros((batch, *part.shape), part.dtype)) for part in spaces.observation)
    action, value, carry = policy.inference.call(policy.arrays, arrays, carry, jnp.zeros((batch, noise_width(spaces))))
    return spaces.decode(action), value if seen == spaces.observation else None, carry
