"""PPO with an encoder of one's own, on the environment in `forager.py`.

cd examples
python custom_encoder.py --env-id forager:Forager-v0
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cleanjax.ppo_impala_atari import main


class KeypointEncoder(nn.Module):
    """Reduces each of a convolution's feature maps to the place where it is strongest."""

    keypoints: int = 8

    @nn.compact
    def __call__(self, inputs: dict[str, Array]) -> Array:
        """`inputs` has one float array for each part of the observation; a lone one is called "obs"."""
        image = inputs["obs"]
        _, height, width, _ = image.shape
        attention = nn.softmax(nn.Conv(self.keypoints, (1, 1))(image), axis=(1, 2))
        grid = jnp.stack(jnp.meshgrid(jnp.linspace(-2, 2, width), jnp.linspace(-2, 2, height)), -1)
        x = jnp.einsum("nhwk,hwc->nkc", attention, grid).reshape(-1, 2 * self.keypoints)
        for _ in range(2):
            x = nn.tanh(nn.Dense(64)(x))
        return x


if __name__ == "__main__":
    main(encoder=KeypointEncoder)
