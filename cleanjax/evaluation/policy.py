"""A trained policy, from its run's folder alone. Loading runs no code from there, and imports no environment."""

import os
import sys
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cleanjax.errors import UsageError
from cleanjax.evaluation import inference
from cleanjax.learner.chunking import chunk_samples
from cleanjax.networks.actor_critic import memory_size
from cleanjax.networks.agent import Agent
from cleanjax.networks.settings import NetworkSettings
from cleanjax.rl.distributions import noise_width, sampling_noise
from cleanjax.rl.spaces import Spaces, flatten, nest
from cleanjax.storage import checkpoints
from cleanjax.storage.folder import read_config


class TrainedPolicy:
    """Takes and returns batches, in the environment's own structure. Nothing here changes its statistics."""

    def __init__(self, run_dir: str | os.PathLike[str], checkpoint: str | int = "latest") -> None:
        self.run_dir = Path(run_dir).expanduser()
        self.config = read_config(self.run_dir)
        try:
            self.spaces = Spaces.from_json(self.config["spaces"])
            self._settings = NetworkSettings.from_json(self.config["settings"])
            self.memory_size = memory_size(self._settings)
            infer, self._needed = self._inference()
        except (KeyError, TypeError, ValueError, IndexError, OSError) as error:
            raise UsageError(f"{self.run_dir} is damaged: {type(error).__name__}: {error}") from None
        self.infer = jax.jit(infer)
        self._memory: Any = None
        self._rng = np.random.default_rng(0)
        self.load(checkpoint)

    def load(self, checkpoint: str | int) -> None:
        """Switches to another checkpoint of the same run."""
        self.progress, arrays = _choose(self.run_dir, str(checkpoint))
        self.arrays = jax.device_put(checkpoints.fill(self._needed, arrays))
        self.reset()

    def _inference(self) -> tuple[inference.Inference, dict[str, Any]]:
        if self.config.get("own_network"):
            return inference.deserialise((self.run_dir / inference.OWN_NETWORK).read_bytes())
        return inference.inference(Agent(self._settings, self.spaces))

    def act(self, obs: Any, deterministic: bool = True) -> Any:
        """The most likely actions, or sampled ones. A recurrent policy remembers `obs`."""
        action, _, self._memory = self._step(obs, deterministic)
        arrays = self.spaces.decode(action)
        parts = self.spaces.action
        return nest(parts, [array.astype(part.dtype) for part, array in zip(parts, arrays, strict=True)])

    def value(self, obs: Any) -> np.ndarray:
        """The expected discounted return, in the environment's units after any clipping. Memory stays as it is."""
        return self._step(obs, deterministic=True)[1]

    def reset(self, where: Any = None) -> None:
        """Clears the memory: of the whole batch, or of the rows that a boolean mask marks."""
        if where is None:
            self._memory = None
        elif self._memory is not None:
            self._memory = np.where(np.asarray(where, bool)[:, None], np.float32(0), self._memory)

    def blank_memory(self, batch: int) -> np.ndarray | None:
        return np.zeros((batch, self.memory_size), np.float32) if self.memory_size else None

    def _step(self, obs: Any, deterministic: bool) -> tuple[Any, Any, Any]:
        parts = self.spaces.observation
        try:
            arrays = tuple(np.asarray(x, part.dtype) for part, x in zip(parts, flatten(parts, obs), strict=True))
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"an observation needs these arrays: {', '.join(p.name for p in parts)}") from None
        for part, array in zip(parts, arrays, strict=True):
            if array.ndim == 0 or array.shape != (len(arrays[0]), *part.shape):
                raise ValueError(f"{part.name} must be a batch of shape {('B', *part.shape)}, not {array.shape}")
        batch = len(arrays[0])
        memory = self.blank_memory(batch) if self._memory is None else self._memory
        if memory is not None and len(memory) != batch:
            raise ValueError(f"the policy remembers a batch of {len(memory)}, not {batch}; call reset() first")
        if deterministic:
            noise = np.zeros((batch, noise_width(self.spaces)), np.float32)
        else:
            noise = sampling_noise(self._rng, self.spaces, batch)
        # In chunks, so that the layers stay in the cache, and a batch of any size fits in memory.
        size, inputs = chunk_samples(self._settings, self.spaces), (arrays, memory, noise)
        chunks = [
            self.infer(self.arrays, *jax.tree.map(itemgetter(slice(start, start + size)), inputs))
            for start in range(0, max(batch, 1), size)
        ]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *chunks)


def _choose(run_dir: Path, name: str) -> checkpoints.Checkpoint:
    if name == "latest" and (newest := checkpoints.load_newest(run_dir, lambda line: print(line, file=sys.stderr))):
        return newest
    if name == "best" and (best := checkpoints.best(run_dir)):
        return checkpoints.load(best)
    names = {path.name: path for path in checkpoints.listed(run_dir)}
    if name in names:
        return checkpoints.load(names[name])
    if not names:
        raise UsageError(f"{run_dir} has no checkpoint yet")
    raise UsageError(f"{run_dir} has no checkpoint {name!r}; it has those of updates {', '.join(names)}")
