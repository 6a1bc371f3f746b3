"""A trained policy, for use from Python."""

from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cleanjax.evaluation.inference import Inference
from cleanjax.hardware.chunking import chunk_samples
from cleanjax.networks.frames import stacked_spaces
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.arrays import fill
from cleanjax.rl.distributions import noise_width, sampling_noise
from cleanjax.rl.spaces import Spaces, nest
from cleanjax.storage.progress import Progress


class TrainedPolicy:
    """A policy with its normalisers. It takes and returns batches, in the environment's own structure."""

    def __init__(
        self,
        inference: Inference,
        arrays: Mapping[str, Any],
        progress: Progress,
        config: dict[str, Any],
        run_dir: Path | None,
    ) -> None:
        """`cleanjax.load_policy` and `cleanjax.train` make one."""
        self.inference, self.progress, self.config, self.run_dir = inference, progress, config, run_dir
        self.arrays = jax.device_put(fill(inference.arrays, arrays))
        self.spaces = Spaces.from_json(config["spaces"])
        self.settings = NetworkSettings.among(config["settings"])
        self._carry: Any = None
        self._rng = np.random.default_rng(0)

    def act(self, obs: Any, deterministic: bool = True) -> Any:
        """Returns the most likely actions, or sampled ones. A recurrent or frame-stacking policy remembers `obs`."""
        action, _, self._carry = self._step(self._read(obs, for_critic=False), deterministic)
        arrays = self.spaces.decode(action)
        parts = self.spaces.action
        return nest(parts, [array.astype(part.dtype) for part, array in zip(parts, arrays, strict=True)])

    def value(self, obs: Any) -> np.ndarray:
        """Returns the expected discounted return, in the environment's units after any clipping."""
        return self._step(self._read(obs, for_critic=True), deterministic=True)[1]

    def reset(self, where: Any = None) -> None:
        """Starts new episodes: in the whole batch, or in the rows that a boolean mask marks."""
        if where is None:
            self._carry = None
        elif self._carry is not None:
            self._carry = np.where(np.asarray(where, bool)[:, None], np.float32(0), self._carry)

    def blank_carry(self, batch: int) -> np.ndarray | None:
        size = self.inference.carry_size
        return np.zeros((batch, size), np.float32) if size else None

    def _read(self, obs: Any, for_critic: bool) -> tuple[np.ndarray, ...]:
        """What only the critic sees may be left out of an observation to act on."""
        needed = tuple(part for part in self.spaces.observation if for_critic or self.settings.actor_sees(part))
        try:
            found = dict(zip(needed, replace(self.spaces, observation=needed).arrays(obs), strict=True))
        except KeyError, IndexError, TypeError:
            raise ValueError(f"an observation needs these arrays: {', '.join(p.name for p in needed)}") from None
        batch = next(iter(found.values())).shape[:1]
        for part, array in found.items():
            if array.ndim == 0 or array.shape != (*batch, *part.shape):
                raise ValueError(f"{part.name} must be a batch of shape {('B', *part.shape)}, not {array.shape}")
        return tuple(
            found[part] if part in found else np.zeros((*batch, *part.shape), part.dtype)
            for part in self.spaces.observation
        )

    def _step(self, arrays: tuple[np.ndarray, ...], deterministic: bool) -> tuple[Any, Any, Any]:
        batch = len(arrays[0])
        carry = self.blank_carry(batch) if self._carry is None else self._carry
        if carry is not None and len(carry) != batch:
            raise ValueError(f"the policy remembers a batch of {len(carry)}, not {batch}; call reset() first")
        if deterministic:
            noise = np.zeros((batch, noise_width(self.spaces)), np.float32)
        else:
            noise = sampling_noise(self._rng, self.spaces, batch)
        # In chunks, so that the layers stay in the cache, and a batch of any size fits in memory.
        spaces = stacked_spaces(self.spaces, self.settings.frame_stack)
        size, inputs = chunk_samples(self.settings, spaces, self.inference.carry_size), (arrays, carry, noise)
        chunks = [
            self.inference.call(self.arrays, *jax.tree.map(itemgetter(slice(start, start + size)), inputs))
            for start in range(0, max(batch, 1), size)
        ]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *chunks)
