"""What actors hand to learners."""

from typing import NamedTuple

from jax import Array


class Rollout(NamedTuple):
    """`[T + 1, B, ...]` arrays. Row t holds an observation, the action taken there and its outcome.

    An environment resets on the step after its episode ends. That row's observation is the final one,
    whose value is the bootstrap for a time limit; its action is ignored, so it is not `valid`. Neither
    is the last row, which is there for its observation.
    """

    obs: tuple[Array, ...]
    carry: Array | None
    """`[starts, B, size]`: the actor's recurrent state before the first row, and before every `bptt_length`-th."""
    action: Array
    log_prob: Array
    value: Array
    reward: Array
    """The environment's own, until `Learner.normalise` has prepared it."""
    terminated: Array
    truncated: Array
    valid: Array
    keys: Array | None = None
    """Inside a loss: a random key for each step, the same in every layout and new in every pass."""
