"""What one learner device computes under `pmap`.

Counts and advantage statistics are taken over a whole minibatch on all devices. Its chunks' gradients
are added up, and summed across devices once. So no layout changes more than the rounding.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from cleanjax.learner.minibatches import PADDING
from cleanjax.rl.normalisers import LEARNERS, Moments
from cleanjax.rl.optimizers import take_step
from cleanjax.rl.programs import full_precision
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy

Arrays = dict[str, Any]
Loss = Callable[[Policy, Rollout, Arrays, Arrays], tuple[Array, Arrays]]
"""From a policy, a `[length, columns]` piece of the rollout and of its targets, and the coefficients, to
each sample's loss and metrics. The coefficients include "count": the whole minibatch's valid samples."""
NetworkLoss = Callable[[Any, Policy, Rollout, Arrays, Arrays], tuple[Array, Arrays]]
"""A `Loss` that is first given the parameters which it trains."""

# Advantages that differ by less are rounding, which must not be blown up.
SMALLEST_TARGET_VARIANCE = 1e-8


class Samples(NamedTuple):
    """`[T + 1, B, ...]` on each device."""

    rollout: Rollout
    targets: Arrays


class Constants(NamedTuple):
    """The same on every device, and for every step of a pass."""

    policy: Policy
    coefs: Arrays
    key_data: Any
    """It ends in the number of the pass."""

    def later(self, passes: Any) -> Constants:
        is_last = np.arange(len(self.key_data)) == len(self.key_data) - 1
        return self._replace(key_data=self.key_data + passes * is_last.astype(np.uint32))


class Statistics(NamedTuple):
    """Of a whole minibatch, on all devices."""

    valid_samples: Array
    moments: Moments | None


class PartialMeans(NamedTuple):
    """What some chunks add to their minibatch's mean gradient and metrics."""

    gradient: Any
    metrics: Arrays


def add_up(*trees: Any) -> Any:
    return jax.tree.map(lambda first, *others: sum(others, first), *trees)


def take(samples: Samples, positions: Array, key_data: Array) -> Samples:
    """The samples at `[length, columns]` positions in the flattened `[T + 1, B]` arrays. Padding is not valid."""
    whole, (rows, columns) = samples.rollout, samples.rollout.valid.shape
    rollout, targets = jax.tree.map(partial(_gather, positions), (whole._replace(carry=None), samples.targets))
    row, column = jnp.divmod(positions, columns)
    carry = None
    if whole.carry is not None:
        period = (rows - 1) // (len(whole.carry) - 1) if len(whole.carry) > 1 else rows
        carry = _gather(row[::period] // period * columns + column[::period], whole.carry)
    # Numbered over all devices, so that no layout changes them. A loss that uses no key pays for none.
    number = (jax.lax.axis_index(LEARNERS) * columns + column) * rows + row
    key = reduce(jax.random.fold_in, key_data[2:], jax.random.wrap_key_data(key_data[:2], impl="threefry2x32"))
    keys = jax.vmap(partial(jax.random.fold_in, key))(number.ravel()).reshape(number.shape)
    return Samples(rollout._replace(carry=carry, valid=rollout.valid & (positions != PADDING), keys=keys), targets)


def _gather(positions: Array, rows: Array) -> Array:
    return jnp.take(rows.reshape(rows.shape[0] * rows.shape[1], *rows.shape[2:]), positions, 0, mode="clip")


def sum_over(function: Callable[[Array], Any], chunks: Array) -> Any:
    if len(chunks) == 1:
        return function(chunks[0])
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, chunks[0]))
    return jax.lax.scan(lambda total, chunk: (add_up(total, function(chunk)), None), zeros, chunks)[0]


class MinibatchStep:
    def __init__(
        self, loss: NetworkLoss, optimizer: Callable[[], optax.GradientTransformation], standardise: str | None
    ) -> None:
        """`optimizer` makes one with a rate of 1. `standardise` names a target to normalise in each minibatch."""
        self.traced = loss, optimizer, standardise
        self.optimizer, self._loss, self._standardise = optimizer(), loss, standardise

    def epochs(
        self, params: Any, optimizer_state: Any, constants: Constants, samples: Samples, minibatches: Array
    ) -> tuple[Any, Any, Arrays]:
        """`minibatches` is `[passes, minibatches, ...]`, and the constants are those of the first pass."""

        def step(carry: tuple[Any, Any], minibatch: tuple[Array, Array]) -> tuple[tuple[Any, Any], Arrays]:
            chunks, later = minibatch
            whole = self.statistics(samples, chunks)
            means = sum_over(partial(self.chunk_gradient, carry[0], constants.later(later), samples, whole), chunks)
            params, optimizer_state, metrics = self.apply(*carry, [means], constants.coefs)
            return (params, optimizer_state), metrics

        passes, count = minibatches.shape[:2]
        in_order = jax.lax.collapse(minibatches, 0, 2), jnp.arange(passes, dtype=jnp.uint32).repeat(count)
        (params, optimizer_state), metrics = jax.lax.scan(step, (params, optimizer_state), in_order)
        return params, optimizer_state, jax.tree.map(jnp.mean, metrics)

    def statistics(self, samples: Samples, chunks: Array) -> Statistics:
        valid = _gather(chunks, samples.rollout.valid) & (chunks != PADDING)
        count = jnp.maximum(jax.lax.psum(valid.sum(dtype=jnp.float32), LEARNERS), 1)
        if self._standardise is None:
            return Statistics(count, None)
        moments = Moments.of(_gather(chunks, samples.targets[self._standardise]), valid)
        return Statistics(count, moments._replace(variance=moments.variance + SMALLEST_TARGET_VARIANCE))

    @full_precision
    def chunk_gradient(
        self, params: Any, constants: Constants, samples: Samples, whole: Statistics, chunk: Array
    ) -> PartialMeans:
        piece = take(samples, chunk, constants.key_data)
        return PartialMeans(*jax.grad(self._means, has_aux=True)(params, constants, piece, whole))

    @full_precision
    def apply(
        self, params: Any, optimizer_state: Any, means: list[PartialMeans], coefs: Arrays
    ) -> tuple[Any, Any, Arrays]:
        gradient, metrics = jax.lax.psum(add_up(*means), LEARNERS)
        direction, optimizer_state = self.optimizer.update(gradient, optimizer_state, params)
        return take_step(params, direction, coefs), optimizer_state, metrics | {"grad_norm": optax.tree.norm(gradient)}

    def _means(self, params: Any, constants: Constants, piece: Samples, whole: Statistics) -> tuple[Array, Arrays]:
        rollout, targets = piece
        # Whatever an ignored step holds must not reach the gradient, not even as 0 * inf.
        cleared = jax.tree.map(lambda x: _clear(x, rollout.valid), (rollout.action, rollout.log_prob, targets))
        rollout, targets = rollout._replace(action=cleared[0], log_prob=cleared[1]), cleared[2]
        if whole.moments is not None and self._standardise:
            targets = targets | {self._standardise: whole.moments.standardise(targets[self._standardise])}
        coefs = constants.coefs | {"count": whole.valid_samples}
        loss, metrics = self._loss(params, constants.policy, rollout, targets, coefs)
        terms = metrics | {"loss": loss}
        means = {name: _clear(x, rollout.valid).sum() / whole.valid_samples for name, x in terms.items()}
        return means["loss"], means


def _clear(x: Array, valid: Array) -> Array:
    return jnp.where(valid.reshape(valid.shape + (1,) * (x.ndim - valid.ndim)), x, 0)


@full_precision
def map_chunk(function: Callable[..., Any], shared: tuple, key_data: Array, rollout: Rollout, chunk: Array) -> Any:
    """Has the whole rollout's shape, and zeros outside the chunk, so that chunks add up."""
    row, column = jnp.divmod(chunk, rollout.valid.shape[1])

    def placed(x: Array) -> Array:
        return jnp.zeros(rollout.valid.shape + x.shape[2:], x.dtype).at[row, column].set(x, mode="drop")

    return jax.tree.map(placed, function(*shared, take(Samples(rollout, {}), chunk, key_data).rollout))


def map_chunks(function: Callable[..., Any], shared: tuple, key_data: Array, rollout: Rollout, chunks: Array) -> Any:
    return sum_over(partial(map_chunk, function, shared, key_data, rollout), chunks)
