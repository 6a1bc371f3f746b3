"""Means and variances over all learner devices, and their running versions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

LEARNERS = "learners"
"""The name of the `pmap` axis that spans every learner device on every host."""
# So small that the units of observations and rewards do not matter.
SMALLEST_VARIANCE = 1e-24


class Moments(NamedTuple):
    seen: Array
    mean: Array
    variance: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Moments:
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    @classmethod
    def of(cls, samples: Array, valid: Array) -> Moments:
        """Of the `valid` samples on all learner devices. `valid` spans the leading axes of `samples`."""
        shape = samples.shape[valid.ndim :]
        samples, valid = samples.reshape(valid.size, -1), valid.reshape(-1, 1)
        count = jax.lax.psum(valid.sum(dtype=jnp.float32), LEARNERS)

        def mean_of(terms: Array) -> Array:
            return jax.lax.psum(jnp.where(valid, terms, 0).sum(0), LEARNERS) / jnp.maximum(count, 1)

        rough = mean_of(samples.astype(jnp.float32))
        # This makes a constant's mean exact. Otherwise its rounding error would be standardised into a signal.
        correction = mean_of(samples - rough)
        variance = jnp.maximum(mean_of((samples - rough) ** 2) - correction**2, 0)
        return cls(count, (rough + correction).reshape(shape), variance.reshape(shape))

    def merge(self, other: Moments) -> Moments:
        count = self.seen + other.seen
        weight, gap = other.seen / jnp.maximum(count, 1), other.mean - self.mean
        variance = (1 - weight) * self.variance + weight * other.variance + weight * (1 - weight) * gap**2
        return Moments(count, self.mean + weight * gap, variance)

    @property
    def std(self) -> Array:
        return jnp.sqrt(self.variance + SMALLEST_VARIANCE)

    def standardise(self, samples: Array) -> Array:
        return (samples - self.mean) * (1 / self.std)
