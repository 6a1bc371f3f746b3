"""PPO with a core of one's own: a transformer block that attends to the episode's last few steps.

Its carry is a key-value cache and a position. A rollout stores the carry only where backpropagation starts.

    python examples/transformer_core.py --env-id MiniGrid-MemoryS7-v0
"""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cleanjax.ppo_impala_atari import main

Cache = dict[str, Array]


class TransformerCore(nn.Module):
    window: int = 16
    heads: int = 2
    head_size: int = 16

    def initialize_carry(self, key: Array, input_shape: tuple[int, ...]) -> Cache:
        """An episode's first carry. Every array has the batch as its first axis."""
        batch = input_shape[0]
        empty = jnp.zeros((batch, self.window, self.heads, self.head_size))
        return {"keys": empty, "values": empty, "steps": jnp.zeros(batch, jnp.int32)}

    @nn.compact
    def __call__(self, cache: Cache, x: Array) -> tuple[Cache, Array]:
        """One step of `[B, features]`. The newest entry of the cache comes first."""
        normed = nn.LayerNorm()(x)
        query, key, value = (nn.DenseGeneral((self.heads, self.head_size))(normed)[:, None] for _ in range(3))
        keys = jnp.concatenate([key, cache["keys"][:, :-1]], 1)
        values = jnp.concatenate([value, cache["values"][:, :-1]], 1)

        age_bias = self.param("age_bias", nn.initializers.zeros, (self.heads, 1, self.window))
        seen = jnp.arange(self.window) <= cache["steps"][:, None, None, None]
        attended = nn.dot_product_attention(query, keys, values, bias=age_bias, mask=seen)[:, 0]
        x = x + nn.DenseGeneral(x.shape[-1], axis=(-2, -1))(attended)
        x = x + nn.Dense(x.shape[-1])(nn.gelu(nn.Dense(2 * x.shape[-1])(nn.LayerNorm()(x))))
        return {"keys": keys, "values": values, "steps": cache["steps"] + 1}, x


if __name__ == "__main__":
    main(core=TransformerCore)
