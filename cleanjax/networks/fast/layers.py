"""Pooling, normalisation and activation that give the plain ones' values and gradients in less time."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

VARIANCE_FLOOR = 1e-6


def materialise(x: Array) -> Array:
    """The same array, which XLA must now compute by itself, as one flat loop that it can vectorise."""
    return jax.lax.optimization_barrier(x.reshape(-1)).reshape(x.shape)


@jax.custom_jvp
def elu(x: Array) -> Array:
    """XLA does not vectorise the usual `expm1`, nor an `exp` that is fused with a convolution's bias."""
    # A dense layer's bias and normalisation are vectorised only as long as they keep their rows.
    apart = materialise if x.ndim > 2 else jnp.asarray
    x = apart(x)
    return apart(jnp.where(x > 0, x, jnp.exp(x) - 1))


@elu.defjvp
def _elu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = elu(primals[0])
    return y, tangents[0] * (jnp.minimum(y, 0) + 1)


class LayerNorm(nn.Module):
    """Has the parameters of Flax's, and a gradient that takes fewer passes over the batch."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return (_standardise(x.astype(jnp.float32)) * scale + bias).astype(x.dtype)


@jax.custom_jvp
def _standardise(x: Array) -> Array:
    return _standardised_and_factor(x)[0]


@_standardise.defjvp
def _standardise_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (y, factor), (change,) = _standardised_and_factor(*primals), tangents
    return y, factor * (change - _row_mean(change) - y * _row_mean(change * y))


def _standardised_and_factor(x: Array) -> tuple[Array, Array]:
    mean = _row_mean(x)
    factor = jax.lax.rsqrt(jnp.maximum(_row_mean(x * x) - mean * mean, 0) + VARIANCE_FLOOR)
    return (x - mean) * factor, factor


def _row_mean(x: Array) -> Array:
    return x.mean(-1, keepdims=True)


def max_pool(x: Array) -> Array:
    """3 x 3 with stride 2 and "SAME" padding, over `[N, H, W, C]`. Of equal values the first wins.

    It pools one axis at a time and keeps each winner's place in a byte. XLA's own gradient searches every
    window again, and on a GPU adds up in no fixed order.
    """
    for axis in (2, 1):
        x = _pad_axis(x, axis, x.shape[axis] % 2, 0, -jnp.inf)
        x = _pool_pairs(x.reshape(*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :]), axis, axis + 1)
    return x


def max_pool_folded(x: Array) -> Array:
    """`max_pool` of an image whose 2 x 2 blocks are folded into channels, without unfolding it."""
    return _pool_pairs(_pool_pairs(x.reshape(*x.shape[:3], 2, 2, x.shape[3] // 4), 2, 4), 1, 3)


@partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _pool_pairs(pairs: Array, axis: int, pair_axis: int) -> Array:
    """The largest of each pair and of the next pair's first."""
    return _pool_forward(pairs, axis, pair_axis)[0]


def _pool_forward(pairs: Array, axis: int, pair_axis: int) -> tuple[Array, Array]:
    first, second = jnp.unstack(pairs, axis=pair_axis)
    largest = jnp.maximum(jnp.maximum(first, second), _pad_axis(first, axis, -1, 1, -jnp.inf))
    return largest, jnp.where(first == largest, 0, jnp.where(second == largest, 1, 2)).astype(jnp.int8)


def _pool_backward(axis: int, pair_axis: int, winner: Array, grad: Array) -> tuple[Array]:
    first, second, third = (jnp.where(winner == place, grad, 0) for place in range(3))
    return (jnp.stack([first + _pad_axis(third, axis, 1, -1, 0), second], pair_axis),)


_pool_pairs.defvjp(_pool_forward, _pool_backward)


def _pad_axis(x: Array, axis: int, before: int, after: int, value: float) -> Array:
    sides = [(before, after, 0) if each == axis else (0, 0, 0) for each in range(x.ndim)]
    return jax.lax.pad(x, jnp.array(value, x.dtype), sides)
