"""All that happens to a reward before it is learned from: it is scaled, clipped, and then normalised."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.rl.normalisers import Moments

NORMALISED_CLIP = 10.0


class RewardRule(NamedTuple):
    scale: float
    clip: float | None

    def prepare(
        self, reward: Array, valid: Array, moments: Moments | None, earlier: Array, gamma: float
    ) -> tuple[Array, Moments | None, Array]:
        """The `[T + 1, B]` rewards to learn from, the normaliser's new moments, and the next call's `earlier`.

        With `moments`, rewards are divided by the deviation of each episode's discounted rewards so far, which
        `earlier` carries from one rollout into the next. Call it under the learners' `pmap`.
        """
        reward = jnp.where(valid, reward, 0) * self.scale
        if self.clip is not None:
            reward = jnp.clip(reward, -self.clip, self.clip)
        if moments is None:
            return reward, None, earlier

        def add(so_far: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            so_far = (gamma * so_far + row[0]) * row[1]
            return so_far, so_far

        later, discounted = jax.lax.scan(add, earlier, (reward[:-1], valid[:-1]))
        moments = moments.merge(Moments.of(discounted, valid[:-1]))
        return jnp.clip(reward / moments.std, -NORMALISED_CLIP, NORMALISED_CLIP), moments, later

    def undo(self, value: Array, moments: Moments | None) -> Array:
        """A value in the environment's own units. Clipping cannot be undone."""
        return value * (1.0 if moments is None else moments.std) / self.scale
