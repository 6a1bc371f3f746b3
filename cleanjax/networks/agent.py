"""The network with its normalisers: pure functions of a `Policy`, shared by actors, learners and evaluation."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cleanjax.networks.actor_critic import ActorCritic, CoreFactory, EncoderFactory, Output
from cleanjax.networks.encoders import Arithmetic, Encoder, fold_image, unfold_image
from cleanjax.networks.frames import stacked_spaces
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.normalisers import Moments
from cleanjax.rl.programs import full_precision, reusing
from cleanjax.rl.rewards import RewardRule
from cleanjax.rl.rollout import Rollout
from cleanjax.rl.spaces import Part, Spaces
from cleanjax.rl.state import Policy


class Agent:
    def __init__(
        self,
        settings: NetworkSettings,
        spaces: Spaces,
        encoder: EncoderFactory | None = None,
        core: CoreFactory | None = None,
        arithmetic: Arithmetic | None = None,
    ) -> None:
        """`encoder` and `core` replace the built-in ones. The default arithmetic suits every platform."""
        self.settings = settings = NetworkSettings.among(vars(settings))
        self.env_spaces, self.own_encoder, self.own_core = spaces, encoder, core
        self.spaces = stacked_spaces(spaces, settings.frame_stack)
        self.rewards = RewardRule(settings.reward_scale, settings.reward_clip)
        arithmetic = arithmetic or Arithmetic()
        self.traced = settings, spaces, encoder, core, jnp.dtype(arithmetic.dtype), arithmetic.on_cpu
        self._folded_for = "mlp" if encoder else settings.network
        built_in = partial(Encoder, settings, self.spaces, arithmetic)
        self.network = ActorCritic(settings, self.spaces, _factory(encoder) or built_in, _factory(core))

    @cached_property
    def shapes(self) -> tuple[Policy, Array | None]:
        """Those of a policy, and of a batch's carry."""
        return reusing(jax.jit)(self._build).eval_shape(jax.eval_shape(jax.random.key, 0))

    @property
    def carry_size(self) -> int:
        return self.shapes[1].shape[1] if self.settings.recurrent and self.shapes[1] is not None else 0

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of one step's `inputs`."""
        return {
            part.name: part.image_shape
            if part.kind == "image"
            else (int(part.choices.sum()) if part.kind == "discrete" else part.size,)
            for part in self.spaces.observation
            if part.kind != "mask"
        }

    def init(self, key: Array) -> Policy:
        return self._build(key)[0]

    def observe(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        """`[B, ...]` arrays as rollouts store them: images as the encoder takes them, all else flat."""
        return tuple(
            fold_image(self._folded_for, part.as_image(array.reshape(array.shape[0], *part.shape)))
            if part.kind == "image"
            else array.reshape(array.shape[0], part.size)
            for part, array in zip(self.spaces.observation, arrays, strict=True)
        )

    def step(self, policy: Policy, obs: Sequence[Array], carry: Array | None, live: Array) -> Output:
        """One `[B, ...]` step. The carry of an environment that is not `live` comes back cleared."""
        out = self.apply(policy, *jax.tree.map(lambda x: x[None], (tuple(obs), carry, live)))
        return jax.tree.map(lambda x: x[0], out._replace(carry=None))._replace(carry=out.carry)

    def unroll(self, policy: Policy, rollout: Rollout, observations: Mapping[str, Array] | None = None) -> Output:
        """The policy's view of `[T, B]` stored steps, or of changed `observations` in place of theirs."""
        obs = rollout.obs
        if observations is not None:
            obs = tuple(
                _over_steps(partial(fold_image, self._folded_for), observations[part.name])
                if part.kind == "image"
                else observations[part.name].reshape(*rollout.valid.shape, part.size)
                for part in self.spaces.observation
            )
        return self.apply(policy, obs, rollout.carry, rollout.valid)

    def observations(self, rollout: Rollout) -> dict[str, Array]:
        """Each part's `[T, B, ...]` values as the environment gave them, with images as height, width, channels."""
        return {
            part.name: self._unfolded(part, array)
            if part.kind == "image"
            else array.reshape(*rollout.valid.shape, *part.shape)
            for part, array in zip(self.spaces.observation, rollout.obs, strict=True)
        }

    def inputs(self, policy: Policy, rollout: Rollout) -> dict[str, Array]:
        """Each part's `[T, B, ...]` floats as an encoder gets them: one-hot if discrete, and scaled or normalised."""
        flat, _ = self._inputs(policy.obs_moments, rollout.obs)
        inputs = {name: x.reshape(*rollout.valid.shape, *x.shape[1:]) for name, x in flat.items()}
        return inputs | {part.name: self._unfolded(part, inputs[part.name]) for part in self.spaces.images}

    def track_observations(self, policy: Policy, rollout: Rollout) -> Policy:
        """Lets the observations' normalisers see a rollout, under the learners' `pmap`."""
        moments = {
            part.name: policy.obs_moments[part.name].merge(Moments.of(_numbers(part, array), rollout.valid))
            for part, array in zip(self.spaces.observation, rollout.obs, strict=True)
            if part.name in policy.obs_moments
        }
        return policy._replace(obs_moments=moments)

    def encode_action(self, action: Array) -> Array:
        """A rollout's actions as a network's input: each choice one-hot, then the continuous values."""
        chosen = [jax.nn.one_hot(action[..., i].astype(jnp.int32), n) for i, n in enumerate(self.spaces.choices)]
        return jnp.concatenate([*chosen, action[..., len(chosen) :]], -1)

    @full_precision
    def apply(self, policy: Policy, obs: Sequence[Array], starts: Array | None, valid: Array) -> Output:
        """On `[T, B, ...]` arrays, and a rollout's `carry`."""
        out = self.network.apply({"params": policy.params}, *self._inputs(policy.obs_moments, obs), starts, valid)
        assert isinstance(out, Output)
        if policy.value_moments is None:
            return out
        return out._replace(value=out.value * policy.value_moments.std + policy.value_moments.mean)

    @full_precision
    def _build(self, key: Array) -> tuple[Policy, Array | None]:
        settings, parts = self.settings, self.spaces.observation
        obs = self.observe([jnp.zeros((1, *part.shape), part.dtype) for part in parts])
        obs_moments = {
            part.name: Moments.empty(_numbers(part, array).shape[1:])
            for part, array in zip(parts, obs, strict=True)
            if settings.normalize_obs and part.kind != "mask"
        }
        inputs = self._inputs(obs_moments, [array[None] for array in obs])
        out, variables = self.network.init_with_output(key, *inputs, None, jnp.ones((1, 1), bool))
        return_moments = Moments.empty() if settings.normalize_reward else None
        value_moments = Moments.empty() if settings.normalize_value else None
        return Policy(dict(variables["params"]), obs_moments, return_moments, value_moments), out.carry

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
                inputs[part.name] = part.rescale(x.astype(jnp.float32))
        return inputs, legal

    def _unfolded(self, part: Part, images: Array) -> Array:
        return _over_steps(partial(unfold_image, self._folded_for, image_shape=part.image_shape), images)


def _factory(module: EncoderFactory | None) -> Callable[..., nn.Module] | None:
    return module.copy if isinstance(module, nn.Module) else module


def _over_steps(function: Callable[[Array], Array], array: Array) -> Array:
    result = function(array.reshape(-1, *array.shape[2:]))
    return result.reshape(*array.shape[:2], *result.shape[1:])


def _numbers(part: Part, array: Array) -> Array:
    """Discrete values become one-hot; all else is numbers already."""
    if part.kind != "discrete":
        return array
    element = np.repeat(np.arange(part.size), part.choices)
    value = np.concatenate([np.arange(low, high + 1) for low, high in zip(*part.bounds, strict=True)])
    return (array[..., element] == value).astype(jnp.float32)
