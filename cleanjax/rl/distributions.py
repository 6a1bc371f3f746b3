"""One distribution for every action space: independent categorical choices and Gaussian values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cleanjax.rl.spaces import Spaces

# Finite, so that 0 * log(0) is 0. Padding loses even to a masked action, in case all are masked.
MASKED, PADDING = -1e8, -1e9
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(NamedTuple):
    """`log_probs` is `[..., choices, most options]`; `mean` and `log_std` are `[..., values]`."""

    log_probs: Array
    mean: Array
    log_std: Array

    def sample(self, noise: Array) -> Array:
        """The action for `sampling_noise`. Zero noise gives the most likely action."""
        choices, options = self.log_probs.shape[-2:]
        gumbel = noise[..., : choices * options].reshape(self.log_probs.shape)
        chosen = jnp.argmax(self.log_probs + gumbel, axis=-1).astype(jnp.float32)
        values = self.mean + jnp.exp(self.log_std) * noise[..., choices * options :]
        return jnp.concatenate([chosen, values], axis=-1)

    def log_prob(self, action: Array) -> Array:
        choices, options = self.log_probs.shape[-2:]
        chosen = action[..., :choices, None] == jnp.arange(options)
        z = (action[..., choices:] - self.mean) * jnp.exp(-self.log_std)
        gaussian = -0.5 * z**2 - self.log_std - LOG_SQRT_2PI
        return jnp.where(chosen, self.log_probs, 0).sum((-2, -1)) + gaussian.sum(-1)

    def entropy(self) -> Array:
        categorical = -jnp.exp(self.log_probs) * self.log_probs
        return categorical.sum((-2, -1)) + (self.log_std + LOG_SQRT_2PI + 0.5).sum(-1)

    def kl(self, other: Distribution) -> Array:
        """KL(self, other)."""
        categorical = jnp.exp(self.log_probs) * (self.log_probs - other.log_probs)
        spread = (jnp.exp(2 * self.log_std) + (self.mean - other.mean) ** 2) * jnp.exp(-2 * other.log_std)
        gaussian = other.log_std - self.log_std + 0.5 * (spread - 1)
        return categorical.sum((-2, -1)) + gaussian.sum(-1)

    def prior(self) -> Distribution:
        """Uniform over the legal options, and a standard normal over the values."""
        uniform = jax.nn.log_softmax(jnp.where(self.log_probs > MASKED / 2, 0.0, MASKED))
        return Distribution(uniform, jnp.zeros_like(self.mean), jnp.zeros_like(self.log_std))


def choice_log_probs(logits: Array, choices: Sequence[int], legal: Array | None = None) -> Array:
    """Splits `[..., sum(choices)]` logits into one padded, normalised row for each choice."""
    if not choices:
        return jnp.zeros((*logits.shape[:-1], 0, 1))
    if legal is not None:
        logits = jnp.where(legal, logits, MASKED)
    if len(set(choices)) == 1:
        return jax.nn.log_softmax(logits.reshape(*logits.shape[:-1], len(choices), choices[0]))
    option, sizes = np.arange(max(choices)), np.array(choices)[:, None]
    position = sizes.cumsum(0) - sizes + np.minimum(option, sizes - 1)
    return jax.nn.log_softmax(jnp.where(option < sizes, logits[..., position], PADDING))


def noise_width(spaces: Spaces) -> int:
    return len(spaces.choices) * max(spaces.choices, default=0) + spaces.continuous_size


def sampling_noise(rng: np.random.Generator, spaces: Spaces, count: int) -> np.ndarray:
    """`[count, width]` noise for `Distribution.sample`: Gumbel for the choices, normal for the values."""
    gumbel = rng.gumbel(size=(count, noise_width(spaces) - spaces.continuous_size))
    normal = rng.standard_normal((count, spaces.continuous_size))
    return np.concatenate([gumbel, normal], axis=1, dtype=np.float32)


def noise_from_key(key: Array, spaces: Spaces, count: int) -> Array:
    """`sampling_noise`, inside a compiled program."""
    for_choices, for_values = jax.random.split(key)
    gumbel = jax.random.gumbel(for_choices, (count, noise_width(spaces) - spaces.continuous_size))
    return jnp.concatenate([gumbel, jax.random.normal(for_values, (count, spaces.continuous_size))], axis=1)
