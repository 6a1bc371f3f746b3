"""The recurrent part of a network: GRU or LSTM layers, or a user's own cell.

Each takes `[T, B, features]` inputs, and `starts`: the `[starts, B, size]` carries that the actor stored, of
which it reads as many leading columns as it needs. `starts` is None while the network is first built. Each
returns its outputs, and its `[B, size]` carry after the last step. A step that is not `valid` clears the carry.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.errors import UsageError
from cleanjax.networks import carries
from cleanjax.networks.fast.recurrent import CELLS, RecurrentLayer
from cleanjax.networks.settings import NetworkSettings


def built_in_core(settings: NetworkSettings, x: Array, starts: Array | None, valid: Array) -> tuple[Array, Array]:
    kind, layers = str(settings.recurrent), settings.recurrent_layers
    size = CELLS[kind][2] * settings.recurrent_size
    starts = jnp.zeros((1, x.shape[1], layers * size)) if starts is None else starts
    last = []
    for layer_starts in jnp.split(starts[..., : layers * size], layers, -1):
        x, carry = RecurrentLayer(kind, settings.recurrent_size, settings.bptt_length)(x, layer_starts, valid)
        last.append(carry)
    return x, jnp.concatenate(last, -1)


def own_core(cell: Any, bptt_length: int | None, x: Array, starts: Array | None, valid: Array) -> tuple[Array, Array]:
    """`cell` follows Flax's convention: `initialize_carry(key, input_shape)`, and `cell(carry, x) -> carry, y`."""
    initial = _initial_carry(cell, x.shape[1:])
    size, length = carries.packed_size(initial), min(bptt_length or len(x), len(x))
    stored = jnp.zeros((1, x.shape[1], size)) if starts is None else starts[..., :size]

    def step(cell: Any, carry: Any, row: tuple[Array, Array, Array]) -> tuple[Any, Array]:
        t, x_t, valid_t = row
        if length < len(x):
            restarts = jnp.broadcast_to(t % length == 0, valid_t.shape)
            carry = carries.where_rows(restarts, carries.unpack(stored[t // length], initial), carry)
        carry, y = cell(carry, x_t)
        return carries.where_rows(valid_t, carry, initial), y

    carry = carries.unpack(stored[0], initial)
    if len(x) == 1:
        carry, y = step(cell, carry, (jnp.int32(0), x[0], valid[0]))
        outputs = y[None]
    else:
        scan = nn.scan(step, variable_broadcast="params", split_rngs={"params": False})
        carry, outputs = scan(cell, carry, (jnp.arange(len(x)), x, valid))
    return outputs, jnp.where(valid[-1][:, None], carries.pack(carry), 0)


def _initial_carry(cell: Any, input_shape: tuple[int, ...]) -> Any:
    if not hasattr(cell, "initialize_carry"):
        raise UsageError(f"the core {type(cell).__name__} needs initialize_carry(key, input_shape), as nn.GRUCell has")
    initial = jax.tree.map(jnp.asarray, cell.initialize_carry(jax.random.key(0), input_shape))
    shapes = [leaf.shape for leaf in jax.tree.leaves(initial)]
    if not shapes or any(shape[:1] != input_shape[:1] for shape in shapes):
        raise UsageError(
            f"each array of the core's carry must have the batch, input_shape[0] = {input_shape[0]}, as its first "
            f"axis, but their shapes are {shapes}"
        )
    return initial
