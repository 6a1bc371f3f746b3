"""GRU and LSTM layers over `[T, B]` sequences. Only what depends on the step before is inside a loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.networks.fast.layers import materialise

Vectors = tuple[Array, ...]
"""A layer's carry, in vectors of one size. The first is the output."""
Cell = Callable[[Array, Array, Vectors], Vectors]
"""From the input's projection, the last output's projection and the carry, to the next carry."""


def gru_step(projected: Array, recurrent: Array, carry: Vectors) -> Vectors:
    size = carry[0].shape[-1]
    reset, keep = jnp.split(nn.sigmoid((projected + recurrent)[:, :-size]), 2, -1)
    new = nn.tanh(projected[:, -size:] + reset * recurrent[:, -size:])
    return (keep * carry[0] + (1 - keep) * new,)


def lstm_step(projected: Array, recurrent: Array, carry: Vectors) -> Vectors:
    write, keep, new, read = jnp.split(projected + recurrent, 4, -1)
    cell = nn.sigmoid(keep + 1) * carry[1] + nn.sigmoid(write) * nn.tanh(new)
    return nn.sigmoid(read) * nn.tanh(cell), cell


# Each kind's step, its gates, and the vectors in its carry.
CELLS = {"gru": (gru_step, 3, 1), "lstm": (lstm_step, 4, 2)}


class RecurrentLayer(nn.Module):
    kind: str
    size: int
    bptt_length: int | None

    @nn.compact
    def __call__(self, x: Array, starts: Array, valid: Array) -> tuple[Array, Array]:
        """Returns every step's output and the carry after the last.

        Every `bptt_length` steps the carry starts again from the next of `starts`, which get no gradient.
        It is cleared after a step that is not `valid`: the one that shows an episode's final observation.
        """
        cell, gates, vectors = CELLS[self.kind]
        projected = nn.Dense(gates * self.size)(x)
        kernel = self.param("kernel", nn.initializers.orthogonal(), (self.size, gates * self.size))
        length = min(self.bptt_length or len(x), len(x))
        outputs, carry = _unroll(
            cell, length, kernel, projected, tuple(jnp.split(starts, vectors, -1)), valid[..., None]
        )
        return outputs, jnp.concatenate(carry, -1)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _unroll(
    cell: Cell, length: int, kernel: Array, projected: Array, starts: Vectors, valid: Array
) -> tuple[Array, Vectors]:
    return _forward(cell, length, kernel, projected, starts, valid)[0]


def _forward(
    cell: Cell, length: int, kernel: Array, projected: Array, starts: Vectors, valid: Array
) -> tuple[tuple[Array, Vectors], Any]:
    def step(carry: Vectors, row: tuple[Array, ...]) -> tuple[Vectors, Any]:
        t, projected_t, valid_t = row
        if length < len(projected):
            carry = _where(t % length == 0, tuple(start[t // length] for start in starts), carry)
        recurrent = carry[0] @ kernel
        after = cell(projected_t, recurrent, carry)
        return _where(valid_t, after), (after[0], recurrent, carry)

    rows = jnp.arange(len(projected)), projected, valid
    last, (outputs, recurrent, before) = jax.lax.scan(step, tuple(start[0] for start in starts), rows)
    return (outputs, last), (kernel, rows, recurrent, before)


def _backward(cell: Cell, length: int, saved: Any, grads: tuple[Array, Vectors]) -> tuple[Array, Array, None, None]:
    """Autodiff would transpose the kernel, and add to its gradient, at every step."""
    kernel, rows, recurrent, before = saved
    transposed = materialise(kernel.T)

    def step(later: Vectors, row: Any) -> tuple[Vectors, Any]:
        (t, projected_t, valid_t), recurrent_t, before_t, output_grad = row
        first, *others = _where(valid_t, later)
        pull_back = jax.vjp(cell, projected_t, recurrent_t, before_t)[1]
        projected_grad, recurrent_grad, (first, *others) = pull_back((first + output_grad, *others))
        earlier = (first + recurrent_grad @ transposed, *others)
        return _where(t % length != 0, earlier), (projected_grad, recurrent_grad)

    _, (projected_grad, recurrent_grad) = jax.lax.scan(
        step, grads[1], (rows, recurrent, before, grads[0]), reverse=True
    )
    return jnp.einsum("tbi,tbo->io", before[0], recurrent_grad), projected_grad, None, None


_unroll.defvjp(_forward, _backward)


def _where(condition: Array, carry: Vectors, otherwise: Vectors | None = None) -> Vectors:
    return tuple(jnp.where(condition, x, otherwise[i] if otherwise else 0) for i, x in enumerate(carry))
