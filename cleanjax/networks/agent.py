"""The network with its normalisers: pure functions of a `Policy`, shared by actors, learners and evaluation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cleanjax.networks.actor_critic import ActorCritic, EncoderFactory, Output, memory_size
from cleanjax.networks.encoders import Arithmetic, Encoder, fold_image
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.normalisers import Moments
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.spaces import Part, Spaces
from cleanjax.rl.state import Policy

NORMALISED_REWARD_CLIP = 10.0


class Agent:
    def __init__(
        self,
        settings: NetworkSettings,
        spaces: Spaces,
        encoder: EncoderFactory | None = None,
        arithmetic: Arithmetic | None = None,
    ) -> None:
        """`encoder` replaces the built-in one. The default arithmetic suits every platform."""
        self.settings, self.spaces, self.own_encoder = settings, spaces, encoder
        self.memory_size = memory_size(settings)
        built_in = partial(Encoder, settings, spaces, arithmetic or Arithmetic())
        self.network = ActorCritic(settings, spaces, encoder or built_in)

    def init(self, key: Array) -> Policy:
        settings = self.settings
        obs = self.observe([jnp.zeros((1, *part.shape), part.dtype) for part in self.spaces.observation])
        obs_moments = {
            part.name: Moments.empty(_numbers(part, array).shape[1:])
            for part, array in zip(self.spaces.observation, obs, strict=True)
            if settings.normalize_obs and part.kind != "mask"
        }
        row, memory, valid = jax.tree.map(lambda x: x[None], (obs, self.blank_memory(1), jnp.ones(1, bool)))
        return Policy(
            params=self.network.init(key, *self._inputs(obs_moments, row), memory, valid)["params"],
            obs_moments=obs_moments,
            return_moments=Moments.empty() if settings.normalize_reward else None,
            value_moments=Moments.empty() if settings.normalize_value else None,
        )

    def blank_memory(self, batch: int) -> Any:
        return np.zeros((batch, self.memory_size), np.float32) if self.memory_size else None

    def observe(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """`[B, ...]` arrays as rollouts store them: images as the encoder takes them, all else flat."""

        def stored(part: Part, array: Array) -> Array:
            if part.kind != "image":
                return array.reshape(array.shape[0], part.size)
            array = jnp.moveaxis(array, 1, -1) if part.channels_first else array
            array = array.reshape(array.shape[0], *part.image_shape)
            return array if self.own_encoder else fold_image(self.settings.network, array)

        return tuple(stored(part, array) for part, array in zip(self.spaces.observation, arrays, strict=True))

    def step(self, policy: Policy, obs: Sequence[Array], memory: Array | None, live: Array) -> Output:
        """One `[B, ...]` step. The memory of an environment that is not `live` comes back cleared."""
        out = self.apply(policy, *jax.tree.map(lambda x: x[None], (tuple(obs), memory, live)))
        return jax.tree.map(lambda x: x[0], out._replace(memory=None))._replace(memory=out.memory)

    def unroll(self, policy: Policy, rollout: Rollout) -> Output:
        """The policy's view of `[T, B]` stored steps."""
        return self.apply(policy, rollout.obs, rollout.memory, rollout.valid)

    def normalise(self, policy: Policy, rollout: Rollout) -> tuple[Policy, Array]:
        """Lets the normalisers see a rollout, under the learners' `pmap`. Also returns its scaled rewards."""
        obs_moments, return_moments, reward = dict(policy.obs_moments), policy.return_moments, rollout.reward
        for part, array in zip(self.spaces.observation, rollout.obs, strict=True):
            if part.name in obs_moments:
                obs_moments[part.name] = obs_moments[part.name].merge(Moments.of(_numbers(part, array), rollout.valid))
        if return_moments is not None and rollout.discounted_return is not None:
            return_moments = return_moments.merge(Moments.of(rollout.discounted_return, rollout.valid))
            reward = jnp.clip(reward / return_moments.std, -NORMALISED_REWARD_CLIP, NORMALISED_REWARD_CLIP)
        return policy._replace(obs_moments=obs_moments, return_moments=return_moments), reward

    def encode_action(self, action: Array) -> Array:
        """A rollout's actions as a network's input: each choice one-hot, then the continuous values."""
        chosen = [jax.nn.one_hot(action[..., i].astype(jnp.int32), n) for i, n in enumerate(self.spaces.choices)]
        return jnp.concatenate([*chosen, action[..., len(chosen) :]], -1)

    def in_reward_units(self, policy: Policy, value: Array) -> Array:
        unit = 1.0 if policy.return_moments is None else policy.return_moments.std
        return value * unit / self.settings.reward_scale

    def apply(self, policy: Policy, obs: Sequence[Array], memory: Array | None, valid: Array) -> Output:
        """On `[T, B, ...]` arrays."""
        out = self.network.apply({"params": policy.params}, *self._inputs(policy.obs_moments, obs), memory, valid)
        assert isinstance(out, Output)
        if policy.value_moments is None:
            return out
        return out._replace(value=out.value * policy.value_moments.std + policy.value_moments.mean)

    def _inputs(self, moments: dict[str, Moments], obs: Sequence[Array]) -> tuple[dict[str, Array], Array | None]:
        """The encoder's float inputs, with time folded into the batch, and the mask of legal actions."""
        inputs, legal = {}, None
        for part, array in zip(self.spaces.observation, obs, strict=True):
            x = _numbers(part, array.reshape(-1, *array.shape[2:]))
            if part.kind == "mask":
                legal = array != 0
            elif part.name in moments:
                bound = self.settings.obs_clip
                inputs[part.name] = jnp.clip(moments[part.name].standardise(x), -bound, bound)
            else:
                inputs[part.name] = x.astype(jnp.float32) * part.scale
        return inputs, legal


def _numbers(part: Part, array: Array) -> Array:
    """Discrete values become one-hot; all else is numbers already."""
    if part.kind != "discrete":
        return array
    element = np.repeat(np.arange(part.size), part.choices)
    value = np.concatenate([np.arange(low, high + 1) for low, high in zip(*part.bounds, strict=True)])
    return (array[..., element] == value).astype(jnp.float32)
