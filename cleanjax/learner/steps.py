"""What one learner device computes under `pmap`.

Counts and advantage statistics are taken over a whole minibatch on all devices. Its chunks' gradients
are added up, and summed across devices once. So no layout changes more than the rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from cleanjax.learner.minibatches import PADDING
from cleanjax.networks.agent import Agent
from cleanjax.rl.distributions import Distribution
from cleanjax.rl.normalisers import LEARNERS, Moments
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.state import Policy

Arrays = dict[str, Any]
Data = tuple[Rollout, Arrays]
Loss = Callable[[Policy, Rollout, Arrays, Arrays], tuple[Array, Arrays]]
"""From a policy, a `[length, columns]` piece of the rollout and of its targets, and the coefficients, to
each sample's loss and metrics. The coefficients include "count": the whole minibatch's valid samples."""


class Replay(NamedTuple):
    """What some policy makes of every row of a rollout."""

    log_prob: Array
    value: Array
    dist: Distribution | None = None


class Statistics(NamedTuple):
    """Of a whole minibatch, on all devices."""

    valid_samples: Array
    moments: Moments | None


class Total(NamedTuple):
    """Some chunks' share of a minibatch's means."""

    gradient: Any
    metrics: Arrays


def add_up(trees: list[Any]) -> Any:
    return jax.tree.map(lambda first, *others: sum(others, first), *trees)


def take(data: Data, positions: Array) -> Data:
    """The samples at `positions` in the flattened `[T + 1, B]` arrays. Padding is not valid."""

    def gather(rows: Array) -> Array:
        return jnp.take(rows.reshape(rows.shape[0] * rows.shape[1], *rows.shape[2:]), positions, 0, mode="clip")

    rollout, targets = jax.tree.map(gather, data)
    return rollout._replace(valid=rollout.valid & (positions != PADDING)), targets


def sum_over(function: Callable[[Array], Any], chunks: Array) -> Any:
    if len(chunks) == 1:
        return function(chunks[0])
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, chunks[0]))
    return jax.lax.scan(lambda total, chunk: (add_up([total, function(chunk)]), None), zeros, chunks)[0]


@dataclass(frozen=True)
class MinibatchStep:
    loss: Loss
    optimizer: optax.GradientTransformation
    standardise: str | None

    def epoch(
        self, policy: Policy, moments: Any, data: Data, minibatches: Array, coefs: Arrays
    ) -> tuple[Policy, Any, Arrays]:
        def step(carry: tuple[Policy, Any], chunks: Array) -> tuple[tuple[Policy, Any], Arrays]:
            policy, moments = carry
            share = partial(self.share, policy, data, coefs, self.statistics(data, chunks))
            total = sum_over(share, chunks)
            policy, moments, metrics = self.apply(policy, moments, [total], coefs)
            return (policy, moments), metrics

        (policy, moments), metrics = jax.lax.scan(step, (policy, moments), minibatches)
        return policy, moments, jax.tree.map(jnp.mean, metrics)

    def statistics(self, data: Data, chunks: Array) -> Statistics:
        rollout, targets = take(data, chunks)
        count = jnp.maximum(jax.lax.psum(rollout.valid.sum(dtype=jnp.float32), LEARNERS), 1)
        return Statistics(count, Moments.of(targets[self.standardise], rollout.valid) if self.standardise else None)

    def share(self, policy: Policy, data: Data, coefs: Arrays, whole: Statistics, chunk: Array) -> Total:
        return Total(*jax.grad(self._means, has_aux=True)(policy.params, policy, whole, take(data, chunk), coefs))

    def apply(self, policy: Policy, moments: Any, totals: list[Total], coefs: Arrays) -> tuple[Policy, Any, Arrays]:
        gradient, metrics = jax.lax.psum(add_up(totals), LEARNERS)
        direction, moments = self.optimizer.update(gradient, moments, policy.params)
        params = optax.tree.add_scale(policy.params, coefs["learning_rate"], direction)
        return policy._replace(params=params), moments, metrics | {"grad_norm": optax.tree.norm(gradient)}

    def _means(self, params: Any, policy: Policy, whole: Statistics, data: Data, coefs: Arrays) -> tuple[Array, Arrays]:
        """One chunk's share of the minibatch's mean loss and metrics."""
        rollout, targets = data
        # Whatever an ignored step holds must not reach the gradient, not even as 0 * inf.
        cleared = jax.tree.map(lambda x: _clear(x, rollout.valid), (rollout.action, rollout.log_prob, targets))
        rollout, targets = rollout._replace(action=cleared[0], log_prob=cleared[1]), cleared[2]
        if whole.moments is not None and self.standardise:
            targets = targets | {self.standardise: whole.moments.standardise(targets[self.standardise])}
        loss, metrics = self.loss(
            policy._replace(params=params), rollout, targets, coefs | {"count": whole.valid_samples}
        )
        means = {
            name: _clear(x, rollout.valid).sum() / whole.valid_samples for name, x in (metrics | {"loss": loss}).items()
        }
        return means["loss"], means


def _clear(x: Array, valid: Array) -> Array:
    return jnp.where(valid.reshape(valid.shape + (1,) * (x.ndim - valid.ndim)), x, 0)


def replay_chunk(agent: Agent, policy: Policy, rollout: Rollout, chunk: Array) -> Replay:
    """Has the whole rollout's shape, and zeros outside the chunk, so that chunks add up."""
    piece, _ = take((rollout, {}), chunk)
    out = agent.unroll(policy, piece)
    row, column = jnp.divmod(chunk, rollout.valid.shape[1])

    def placed(x: Array) -> Array:
        return jnp.zeros(rollout.valid.shape + x.shape[2:]).at[row, column].set(x, mode="drop")

    return jax.tree.map(placed, Replay(out.dist.log_prob(piece.action), out.value, out.dist))


def replay_all(agent: Agent, policy: Policy, rollout: Rollout, chunks: Array) -> Replay:
    return sum_over(partial(replay_chunk, agent, policy, rollout), chunks)
