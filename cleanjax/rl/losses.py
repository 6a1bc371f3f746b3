"""Per-sample loss terms, and the rule by which coefficients follow a KL target."""

import chex
import jax.numpy as jnp
from jax import Array

from cleanjax.rl.distributions import Distribution


def clipped_surrogate(ratio: Array, advantage: Array, clip_coef: float) -> Array:
    """PPO's pessimistic policy loss (Schulman et al. 2017, arXiv 1707.06347)."""
    chex.assert_equal_shape([ratio, advantage])
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip_coef, 1 + clip_coef) * advantage)


def behaviour_weight(*, anchor_log_prob: Array, behaviour_log_prob: Array) -> Array:
    """min(anchor / behaviour, 2): the decoupled objective's weight (Hilton et al. 2021, arXiv 2110.00641)."""
    return jnp.exp(jnp.minimum(anchor_log_prob - behaviour_log_prob, jnp.log(2.0)))


def value_error(
    value: Array,
    target: Array,
    *,
    unit: Array | float = 1.0,
    start: Array | None = None,
    clip: float | None = None,
) -> Array:
    """Half the squared error, in `unit`s. With `clip`, moving further than that from `start` gains nothing."""
    chex.assert_equal_shape([value, target])
    error = (value - target) ** 2
    if start is not None and clip is not None:
        held = start + jnp.clip(value - start, -clip * unit, clip * unit)
        error = jnp.maximum(error, (held - target) ** 2)
    return 0.5 * error / unit**2


def exploration_loss(dist: Distribution, kind: str) -> Array:
    if kind == "entropy":
        return -dist.entropy()
    prior = dist.prior()
    return 0.5 * (dist.kl(prior) + prior.kl(dist))


def approximate_kl(log_ratio: Array) -> Array:
    """An unbiased, never negative estimate of KL(old, new) from log(new / old) at old's samples."""
    return jnp.expm1(log_ratio) - log_ratio


def follow_kl(value: float, kl: float, target: float, *, too_high: float, too_low: float) -> float:
    """Multiplies `value` by a factor if `kl` is above twice its target, or below half of it."""
    return value * (too_high if kl > 2 * target else too_low if kl < target / 2 else 1.0)


def adapt_rate_scale(scale: float, kl: float, target: float | None) -> float:
    """The learning rate's multiplier, from 0.01 to 10, after an update that moved the policy by `kl`."""
    if target is None:
        return 1.0
    return min(max(follow_kl(scale, kl, target, too_high=1 / 1.5, too_low=1.5), 0.01), 10.0)
