"""What is learned, saved and sent to the actors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from cleanjax.rl import returns
from cleanjax.rl.normalisers import LEARNERS, Moments
from cleanjax.rl.rollout import Rollout

# Centered values take their scale from about this many of the newest batches of targets.
RECENT_BATCHES = 20


class Policy(NamedTuple):
    """All that acting needs. A normaliser that is switched off has no moments."""

    params: dict[str, Any]
    obs_moments: dict[str, Moments]
    return_moments: Moments | None
    value_moments: Moments | None

    @property
    def value_unit(self) -> Array | float:
        """The scale on which the critic learns."""
        return 1.0 if self.value_moments is None else self.value_moments.std

    def center_values(self, rollout: Rollout, value: Array, gamma: float) -> tuple[Policy, Array]:
        """Adds to the critic, and to its `value` of each step, the constant that makes the mean TD error zero.

        In long episodes that constant dwarfs the differences between states, which are all that the actor needs.
        Solving for it leaves the network free to learn them (compare Naik et al. 2024, arXiv 2405.09999). The
        value normaliser holds it, so without one nothing changes. Call it under the learners' `pmap`.
        """
        if (old := self.value_moments) is None:
            return self, value
        offset = returns.missing_offset(rollout, value, gamma=gamma)
        seen = jnp.minimum(old.seen, RECENT_BATCHES * jax.lax.psum(rollout.valid.sum(dtype=jnp.float32), LEARNERS))
        return self._replace(value_moments=Moments(seen, old.mean + offset, old.variance)), value + offset

    def track_values(self, value_target: Array, valid: Array) -> Policy:
        """Lets the value normaliser see new targets. Call it under the learners' `pmap`.

        The critic's last layer moves the other way, so that its values stay as they were (PopArt, van Hasselt
        et al. 2016, arXiv 1602.07714).
        """
        if (old := self.value_moments) is None:
            return self
        targets, first = Moments.of(value_target, valid), old.seen == 0
        # A new critic's zeros count as a batch, so that they lie near the mean however alike the targets are.
        known = Moments(jnp.where(first, targets.seen, old.seen), old.mean, jnp.where(first, 0, old.variance))
        new, head = known.merge(targets), self.params["value_head"]
        ratio = old.std / new.std
        head = {"kernel": head["kernel"] * ratio, "bias": head["bias"] * ratio + (old.mean - new.mean) / new.std}
        return self._replace(params=self.params | {"value_head": head}, value_moments=new)


class State(NamedTuple):
    policy: Policy
    extras: dict[str, Any]
    """The algorithm's own: "optimizer", and whatever else its script keeps. Arrays or Python numbers."""

    def with_extras(self, **changes: Any) -> State:
        return self._replace(extras=self.extras | changes)
