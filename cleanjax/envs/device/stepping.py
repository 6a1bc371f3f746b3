"""A batch of environments as pure functions, which reset on the step after an episode's end, as EnvPool's do."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cleanjax.envs.device.adapter import BATCH, Adapter
from cleanjax.envs.infos import named_values
from cleanjax.envs.reading import title
from cleanjax.errors import UsageError
from cleanjax.rl.programs import reusing
from cleanjax.rl.spaces import Spaces, flatten, nest

# Environments are reset in groups of this share of the batch, so that few resets are computed in vain.
RESET_SHARE = 64
NO_LIMIT = np.iinfo(np.int32).max


class Worlds(NamedTuple):
    """Every array is `[B, ...]`."""

    state: list[Array]
    """The leaves of the environment's own state, with any random key as its bits."""
    obs: tuple[Array, ...]
    steps: Array
    """Of the episode so far."""
    live: Array
    """False once the episode has ended."""

    def abandoned(self, envs: np.ndarray) -> Worlds:
        return self._replace(live=self.live & ~envs)


class Answer(NamedTuple):
    reward: Array
    terminated: Array
    truncated: Array
    info: dict[str, Array]


class DeviceEnv:
    def __init__(self, adapter: Adapter, spaces: Spaces, traced: Hashable) -> None:
        """Traces a reset and a step, and so finds a broken contract. `traced` is all that decides the two."""
        self.adapter, self.spaces, self.traced = adapter, spaces, traced
        self._programs: dict[Callable[..., Any], Callable[..., Any]] = {}
        first = jax.eval_shape(adapter.reset, np.zeros(2, np.uint32))[0]
        self._leaves = jax.tree.leaves(first)
        self._structure: Any = jax.tree.structure(first)
        self._dtypes = [x.dtype for x in jax.eval_shape(self._packed, first)]

        keys: Any = np.zeros((1, 2), np.uint32)
        actions = spaces.decode(np.zeros((1, len(spaces.choices) + spaces.continuous_size), np.float32))
        # A reset often writes 0 where a step then keeps a float, which the next step may pass on to another array.
        narrower = None
        while narrower != self._dtypes:
            self._shapes = jax.eval_shape(lambda: self._step_all(self.reset(keys), actions, keys, NO_LIMIT)[0])
            narrower = self._dtypes
            self._dtypes = [jnp.result_type(x.dtype, y) for x, y in zip(self._shapes.state, narrower, strict=True)]

    @property
    def bytes_per_env(self) -> int:
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self._shapes))

    @property
    def signature(self) -> str:
        """The types and shapes of one environment's arrays."""
        return " ".join(f"{x.dtype}{list(x.shape[1:])}" for x in jax.tree.leaves(self._shapes))

    def program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` with this as its first argument, compiled once."""
        if function not in self._programs:
            self._programs[function] = reusing(jax.jit)(partial(function, self))
        return self._programs[function]

    def reset(self, keys: Array) -> Worlds:
        def one(key: Array) -> tuple[list[Array], tuple[Array, ...]]:
            state, obs = self.adapter.reset(key)
            return self._cast(self._packed(state)), self._parts(obs)

        return Worlds(*jax.vmap(one)(keys), jnp.zeros(len(keys), jnp.int32), jnp.ones(len(keys), bool))

    def step(self, worlds: Worlds, actions: Sequence[Array], keys: Array, limit: Any) -> tuple[Worlds, Answer]:
        """An environment that is not live ignores its action, and starts a new episode."""
        after, answer = self._step_all(worlds, actions, keys, limit)
        after = self._reset_where(~worlds.live, after._replace(state=self._cast(after.state)), keys)
        live = worlds.live
        return after, Answer(
            jnp.where(live, answer.reward, 0), answer.terminated & live, answer.truncated & live, answer.info
        )

    def unpacked(self, leaves: Sequence[Any]) -> Any:
        """One environment's state, as its own functions take it."""
        return self._structure.unflatten(
            jax.random.wrap_key_data(x, impl=like.dtype._impl) if _is_key(like) else x
            for x, like in zip(leaves, self._leaves, strict=True)
        )

    def _step_all(self, worlds: Worlds, actions: Sequence[Array], keys: Array, limit: Any) -> tuple[Worlds, Answer]:
        def one(leaves: list[Array], action: Sequence[Array], key: Array, steps: Array) -> tuple[Worlds, Answer]:
            step = self.adapter.step(self.unpacked(leaves), nest(self.spaces.action, action), key, steps)
            if jnp.size(step.reward) != 1:
                raise UsageError(f"it gave {jnp.size(step.reward)} rewards in one step, and must give one; add them up")
            reward = jnp.asarray(step.reward, jnp.float32).reshape(())
            terminated, truncated = (jnp.asarray(x, bool).reshape(()) for x in (step.terminated, step.truncated))
            truncated |= steps >= limit
            info = {name: jnp.asarray(x, jnp.float32) for name, x in named_values(step.info) if _is_number(x)}
            world = Worlds(self._packed(step.state), self._parts(step.obs), steps, ~(terminated | truncated))
            return world, Answer(reward, terminated, truncated, info)

        return jax.vmap(one, axis_name=BATCH)(worlds.state, list(actions), keys, worlds.steps + 1)

    def _reset_where(self, ended: Array, worlds: Worlds, keys: Array) -> Worlds:
        size = -(-len(ended) // RESET_SHARE)

        def reset_some(both: tuple[Array, Worlds]) -> tuple[Array, Worlds]:
            # One alone is found and written faster.
            if size == 1:
                indices = jnp.argmax(both[0])[None]
            else:
                (indices,) = jnp.nonzero(both[0], size=size, fill_value=len(ended))
            fresh = self.reset(keys[indices])

            def write(rows: Array, new: Array) -> Array:
                if size == 1:
                    return jax.lax.dynamic_update_slice_in_dim(rows, new, indices[0], 0)
                return rows.at[indices].set(new, mode="drop")

            return jax.tree.map(write, both, (~fresh.live, fresh))

        return jax.lax.while_loop(lambda both: both[0].any(), reset_some, (ended, worlds))[1]

    def _packed(self, state: Any) -> list[Array]:
        leaves = [x if _is_key(x) else jnp.asarray(x) for x in jax.tree.leaves(state)]
        if [x.size for x in leaves] != [x.size for x in self._leaves]:
            stepped, first = ([x.shape for x in each] for each in (leaves, self._leaves))
            raise UsageError(f"a step's state has the shapes {stepped}, and a reset's {first}; they must agree")
        shaped = (x.reshape(like.shape) for x, like in zip(leaves, self._leaves, strict=True))
        return [jax.random.key_data(x) if _is_key(x) else x for x in shaped]

    def _cast(self, leaves: list[Array]) -> list[Array]:
        return [x.astype(dtype) for x, dtype in zip(leaves, self._dtypes, strict=True)]

    def _parts(self, obs: Any) -> tuple[Array, ...]:
        parts = self.spaces.observation
        try:
            found = flatten(parts, obs)
        except KeyError, IndexError, TypeError:
            raise UsageError(f"its observation must have these arrays: {', '.join(p.name for p in parts)}") from None
        for part, x in zip(parts, found, strict=True):
            # Several of gymnax's own declare the same numbers in another shape.
            if jnp.size(x) != part.size or (part.kind == "image" and jnp.shape(x) != part.shape):
                raise UsageError(
                    f"its {title('observation', part)} has the shape {jnp.shape(x)}, but its space says {part.shape}; "
                    "change one of them"
                )
        return tuple(
            jnp.asarray(x).astype(part.dtype).reshape(part.shape) for part, x in zip(parts, found, strict=True)
        )


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def _is_number(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray | np.generic | int | float) and jnp.shape(x) == () and not _is_key(x)
