"""Advantages and value targets. Every array is `[T + 1, B]`, laid out like a `Rollout`."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.rl.normalisers import Moments
from cleanjax.rl.rollout import Rollout

# Below this, float32 could not hold a value's offset and its detail at once.
SMALLEST_DECAY = 5e-5


class Returns(NamedTuple):
    advantage: Array
    value_target: Array


def gae(rollout: Rollout, value: Array, *, gamma: float, gae_lambda: float) -> Returns:
    """Generalised advantage estimation (Schulman et al. 2016, arXiv 1506.02438)."""
    advantage = _sum_backwards(_td_error(rollout, value, gamma), gamma * gae_lambda * _goes_on(rollout))
    return Returns(advantage, value + advantage)


def vtrace(rollout: Rollout, value: Array, log_prob: Array, *, gamma: float, trace: float = 1.0) -> Returns:
    """V-trace (Espeholt et al. 2018, arXiv 1802.01561) for the policy that gives `log_prob`.

    Importance weights are clipped at 1, and `trace` is the paper's lambda.
    """
    chex.assert_equal_shape([value, log_prob])
    rho = jnp.where(rollout.valid, jnp.exp(jnp.minimum(log_prob - rollout.log_prob, 0)), 0)
    td_error = _td_error(rollout, value, gamma)
    correction = _sum_backwards(rho * td_error, gamma * trace * rho * _goes_on(rollout))
    # The advantage bootstraps from the next step's target, so it is the very sum that corrects the value.
    return Returns(correction, value + correction)


def missing_offset(rollout: Rollout, value: Array, *, gamma: float) -> Array:
    """The constant whose addition to every value makes the mean TD error zero. Call it under the learners' `pmap`."""
    decays = jnp.where(rollout.terminated, 1, 1 - gamma)
    td_error, decay = Moments.of(jnp.stack([_td_error(rollout, value, gamma), decays], -1), rollout.valid).mean
    return jnp.where(decay > SMALLEST_DECAY, td_error / decay, 0)


def explained_variance(value: Array, value_target: Array, valid: Array) -> Array:
    """1 for a perfect critic, and 0 for a constant one. Call it under the learners' `pmap`."""
    spread, unexplained = Moments.of(jnp.stack([value_target, value_target - value], -1), valid).variance
    return jnp.where(spread > 0, 1 - unexplained / spread, 0)


def _goes_on(rollout: Rollout) -> Array:
    return rollout.valid & ~rollout.terminated & ~rollout.truncated


def _td_error(rollout: Rollout, v_t: Array, gamma: float) -> Array:
    """A time limit bootstraps from the final observation; a true ending does not."""
    chex.assert_equal_shape([v_t, rollout.reward, rollout.terminated, rollout.truncated, rollout.valid])
    v_tp1 = jnp.where(rollout.terminated, 0, jnp.roll(v_t, -1, axis=0))
    return jnp.where(rollout.valid, rollout.reward + gamma * v_tp1 - v_t, 0)


def _sum_backwards(terms: Array, discounts: Array) -> Array:
    def step(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = row[0] + row[1] * later
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(terms[0]), (terms, discounts), reverse=True)[1]
