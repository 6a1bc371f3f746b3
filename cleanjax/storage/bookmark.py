"""What a run needs besides its learner's state to go on bit for bit, where its environments are arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.serialization import msgpack_restore, msgpack_serialize

from cleanjax.rl.arrays import named_arrays

BOOKMARK = "bookmark"
"""It is one array of bytes in a checkpoint, since an environment's state may hold infinities and empty arrays."""

Columns = dict[str, np.ndarray]


class Bookmark(NamedTuple):
    actors: Sequence[Any]
    """For each pool, in order, a tree of `[columns, ...]` arrays."""
    discounted_rewards: Any
    """`[learner devices, columns]`, for the reward normaliser."""
    policies: Sequence[Any]
    """Those whose rollouts were asked for, and not yet learned from."""
    environment: str
    """The shapes of an environment's state, by which a changed one is known."""

    def of_all(self, exchange: Callable[[dict[str, Any]], list[dict[str, Any]]]) -> Bookmark:
        """With the columns of every process, in their order."""
        parts = exchange(self._columns())
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        rewards = joined.pop("discounted_rewards")
        own = {name.removeprefix("actors."): rows for name, rows in joined.items()}
        return self._replace(actors=[own], discounted_rewards=rewards)

    def as_bytes(self) -> np.ndarray:
        policies = [named_arrays(policy) for policy in self.policies]
        stored = {"columns": self._columns(), "policies": policies, "environment": self.environment}
        return np.frombuffer(msgpack_serialize(stored), np.uint8)

    def _columns(self) -> Columns:
        actors = jax.tree.map(lambda *pools: np.concatenate(pools), *self.actors)
        return named_arrays({"actors": actors, "discounted_rewards": np.ravel(self.discounted_rewards)})


class StoredBookmark(NamedTuple):
    columns: Mapping[str, np.ndarray] = {}
    policies: Sequence[Mapping[str, np.ndarray]] = ()
    environment: str = ""

    @classmethod
    def read(cls, stored: np.ndarray | None) -> StoredBookmark:
        return cls() if stored is None else cls(**msgpack_restore(stored.tobytes()))
