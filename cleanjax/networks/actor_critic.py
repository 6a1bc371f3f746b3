"""The whole network: one or two torsos, and the heads."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from cleanjax.networks.cores import built_in_core, own_core
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.distributions import Distribution, choice_log_probs
from cleanjax.rl.spaces import Spaces

EncoderFactory = Callable[..., nn.Module] | nn.Module
"""A module, or its class, from a dictionary of `[N, ...]` float inputs to `[N, features]`."""
CoreFactory = Callable[..., nn.Module] | nn.Module
"""A recurrent cell, or its class, with the two methods of `nn.GRUCell`. Its carry may be any tree of arrays."""


class Output(NamedTuple):
    """`[T, B, ...]`, except for `carry`, which is `[B, size]` after the last step."""

    dist: Distribution
    value: Array
    encoded: Array
    """The actor's encoder's output."""
    features: Array
    """What the policy head reads: the core's output, if there is one."""
    carry: Array | None


class Torso(nn.Module):
    settings: NetworkSettings
    # Functions and not modules, which Flax would adopt, and share between the torsos.
    make_encoder: Callable[..., nn.Module]
    make_core: Callable[..., nn.Module] | None

    @nn.compact
    def __call__(
        self, inputs: dict[str, Array], starts: Array | None, valid: Array
    ) -> tuple[Array, Array, Array | None]:
        """The encoder's output, the core's, and its carry."""
        encoded = self.make_encoder(name="encoder")(inputs).reshape(*valid.shape, -1)
        if self.make_core is not None:
            return encoded, *own_core(self.make_core(name="core"), self.settings.bptt_length, encoded, starts, valid)
        if self.settings.recurrent is not None:
            return encoded, *built_in_core(self.settings, encoded, starts, valid)
        return encoded, encoded, None


class ActorCritic(nn.Module):
    settings: NetworkSettings
    spaces: Spaces
    make_encoder: Callable[..., nn.Module]
    make_core: Callable[..., nn.Module] | None = None

    @nn.compact
    def __call__(self, inputs: dict[str, Array], legal: Array | None, starts: Array | None, valid: Array) -> Output:
        """`inputs` are `[T * B, ...]`, `starts` is a rollout's `carry`, and the rest are `[T, B, ...]`."""
        settings, parts = self.settings, (self.settings, self.make_encoder, self.make_core)
        hidden = {part.name for part in self.spaces.observation if not settings.actor_sees(part)}
        seen = {name: x for name, x in inputs.items() if name not in hidden}
        encoded, features, carry = Torso(*parts, name="torso")(seen, starts, valid)
        critic_features = features
        if settings.separate_critic:
            rest = None if starts is None or carry is None else starts[..., carry.shape[-1] :]
            _, critic_features, critic_carry = Torso(*parts, name="critic_torso")(inputs, rest, valid)
            carry = None if carry is None or critic_carry is None else jnp.concatenate([carry, critic_carry], -1)

        # Normalising keeps a critic's first values, and only zeros are right in any units.
        init = nn.initializers.zeros if settings.normalize_value else nn.initializers.orthogonal()
        value = nn.Dense(1, kernel_init=init, name="value_head")(critic_features)
        return Output(self._policy_head(features, legal), value[..., 0], encoded, features, carry)

    @nn.nowrap
    def _policy_head(self, features: Array, legal: Array | None) -> Distribution:
        options, values = sum(self.spaces.choices), self.spaces.continuous_size
        size = options + values * (1 + self.settings.state_dependent_std)
        head = nn.Dense(size, kernel_init=nn.initializers.orthogonal(0.01), name="policy_head")(features)
        logits, mean, log_std = jnp.split(head, [options, options + values], -1)
        if values and not self.settings.state_dependent_std:
            log_std = jnp.broadcast_to(self.param("log_std", nn.initializers.zeros, (values,)), mean.shape)
        log_std = jnp.clip(log_std + math.log(self.settings.initial_std), -10, 4)
        return Distribution(choice_log_probs(logits, self.spaces.choices, legal), mean, log_std)
