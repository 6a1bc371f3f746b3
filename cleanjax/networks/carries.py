"""A carry of any structure as one `[B, size]` float32 array, in which a row of zeros is an episode's start.

So actors, rollouts and exports handle every carry alike, and clear one by writing zeros.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# float32 holds half of a 32-bit integer exactly.
HALF = 2**16


def pack(carry: Any) -> Array:
    columns = [_as_floats(leaf).reshape(leaf.shape[0], -1) for leaf in jax.tree.leaves(carry)]
    return jnp.concatenate([jnp.ones_like(columns[0][:, :1]), *columns], axis=1)


def packed_size(carry: Any) -> int:
    return 1 + sum(math.prod(jax.eval_shape(_as_floats, leaf).shape[1:]) for leaf in jax.tree.leaves(carry))


def unpack(packed: Array, initial: Any) -> Any:
    """`initial` gives the structure, and the values of the rows that are zeros."""
    leaves, structure = jax.tree.flatten(initial)
    unpacked, start = [], 1
    for leaf in leaves:
        shape = jax.eval_shape(_as_floats, leaf).shape
        stop = start + math.prod(shape[1:])
        unpacked.append(_from_floats(packed[:, start:stop].reshape(shape), leaf))
        start = stop
    return where_rows(packed[:, 0] > 0, jax.tree.unflatten(structure, unpacked), initial)


def where_rows(condition: Array, chosen: Any, otherwise: Any) -> Any:
    def choose(x: Array, y: Array) -> Array:
        return jnp.where(condition.reshape(condition.shape + (1,) * (x.ndim - 1)), x, y)

    return jax.tree.map(choose, chosen, otherwise)


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _is_wide_integer(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jnp.integer) and leaf.dtype.itemsize > 2


def _as_floats(leaf: Array) -> Array:
    leaf = jax.random.key_data(leaf) if _is_key(leaf) else leaf
    return (jnp.stack(jnp.divmod(leaf, HALF), -1) if _is_wide_integer(leaf) else leaf).astype(jnp.float32)


def _from_floats(floats: Array, like: Array) -> Array:
    if _is_key(like):
        return jax.random.wrap_key_data(_from_floats(floats, jax.random.key_data(like)))
    values = floats.astype(like.dtype)
    return values[..., 0] * HALF + values[..., 1] if _is_wide_integer(like) else values
