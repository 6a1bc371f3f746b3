"""Recurrent layers over `[T, B]` sequences. Only what depends on the step before is inside a loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.networks.fast.layers import materialise

Memory = tuple[Array, ...]
"""Vectors of one size. The first is the output."""
Cell = Callable[[Array, Array, Memory], Memory]
"""From the input's projection, the last output's projection and the memory, to the next memory."""


def gru_step(projected: Array, recurrent: Array, memory: Memory) -> Memory:
    size = memory[0].shape[-1]
    reset, keep = jnp.split(nn.sigmoid((projected + recurrent)[:, :-size]), 2, -1)
    new = nn.tanh(projected[:, -size:] + reset * recurrent[:, -size:])
    return (keep * memory[0] + (1 - keep) * new,)


def lstm_step(projected: Array, recurrent: Array, memory: Memory) -> Memory:
    write, keep, new, read = jnp.split(projected + recurrent, 4, -1)
    cell = nn.sigmoid(keep + 1) * memory[1] + nn.sigmoid(write) * nn.tanh(new)
    return nn.sigmoid(read) * nn.tanh(cell), cell


# Each kind's step, its gates, and the vectors in its memory.
CELLS = {"gru": (gru_step, 3, 1), "lstm": (lstm_step, 4, 2)}


class RecurrentLayer(nn.Module):
    kind: str
    size: int
    bptt_length: int | None

    @nn.compact
    def __call__(self, x: Array, stored: Array, valid: Array) -> tuple[Array, Array]:
        """Returns every step's output and the memory after the last.

        Every `bptt_length` steps the memory starts again from `stored`, the actor's, which gets no gradient.
        It is cleared after a step that is not `valid`: the one that shows an episode's final observation.
        """
        cell, gates, vectors = CELLS[self.kind]
        projected = nn.Dense(gates * self.size)(x)
        kernel = self.param("kernel", nn.initializers.orthogonal(), (self.size, gates * self.size))
        length = min(self.bptt_length or len(x), len(x))
        starts = tuple(jnp.split(stored[::length], vectors, -1))
        outputs, memory = _unroll(cell, length, kernel, projected, starts, valid[..., None])
        return outputs, jnp.concatenate(memory, -1)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _unroll(
    cell: Cell, length: int, kernel: Array, projected: Array, starts: Memory, valid: Array
) -> tuple[Array, Memory]:
    return _forward(cell, length, kernel, projected, starts, valid)[0]


def _forward(
    cell: Cell, length: int, kernel: Array, projected: Array, starts: Memory, valid: Array
) -> tuple[tuple[Array, Memory], Any]:
    def step(memory: Memory, row: tuple[Array, ...]) -> tuple[Memory, Any]:
        t, projected_t, valid_t = row
        if length < len(projected):
            memory = _where(t % length == 0, tuple(start[t // length] for start in starts), memory)
        recurrent = memory[0] @ kernel
        after = cell(projected_t, recurrent, memory)
        return _where(valid_t, after), (after[0], recurrent, memory)

    rows = jnp.arange(len(projected)), projected, valid
    last, (outputs, recurrent, before) = jax.lax.scan(step, tuple(start[0] for start in starts), rows)
    return (outputs, last), (kernel, rows, recurrent, before)


def _backward(cell: Cell, length: int, saved: Any, grads: tuple[Array, Memory]) -> tuple[Array, Array, None, None]:
    """Autodiff would transpose the kernel, and add to its gradient, at every step."""
    kernel, rows, recurrent, before = saved
    transposed = materialise(kernel.T)

    def step(later: Memory, row: Any) -> tuple[Memory, Any]:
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


def _where(condition: Array, memory: Memory, otherwise: Memory | None = None) -> Memory:
    return tuple(jnp.where(condition, x, otherwise[i] if otherwise else 0) for i, x in enumerate(memory))
