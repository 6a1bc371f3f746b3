"""Minibatches as positions in a device's `[T + 1, B]` rollout, flattened.

They are drawn over global environment indices, so every layout of devices sees the same minibatches,
and no sample moves between devices. A minibatch is `[length, columns]`: each column is a run of
consecutive steps from one environment.
"""

import numpy as np

PADDING = np.iinfo(np.int32).max


def shuffled_steps(
    rng: np.random.Generator, *, steps: int, envs: int, devices: int, count: int, group: int = 1
) -> np.ndarray:
    """`[devices, count, 1, columns]`: minibatch m takes the m-th slice of each `group` of environments' own shuffle."""
    per_device = envs // devices
    own = np.arange(steps * per_device, dtype=np.int32).reshape(steps, per_device).T.reshape(1, -1, group * steps)
    position = rng.permuted(own.repeat(devices, 0), axis=2).reshape(devices, per_device // group, count, -1)
    return position.swapaxes(1, 2).reshape(devices, count, 1, -1)


def shuffled_sequences(
    rng: np.random.Generator, *, steps: int, length: int, envs: int, devices: int, count: int
) -> np.ndarray:
    """`[devices, count, length, columns]`: each group of `count` environments gives one to each minibatch."""
    per_device = envs // devices
    groups = rng.permuted(np.arange(envs).reshape(-1, count), axis=1) % per_device
    env = groups.reshape(devices, -1, count).swapaxes(1, 2)
    step = np.arange(steps).reshape(-1, length).T
    position = step[:, :, None] * per_device + env[:, :, None, None, :]
    return position.reshape(devices, count, length, -1)


def cut_into_chunks(positions: np.ndarray, most_samples: int, least_chunks: int = 1) -> np.ndarray:
    """`[..., length, columns]` to `[..., chunks, length, fewer columns]`, filled up with `PADDING`."""
    *leading, length, columns = positions.shape
    chunks = min(columns, max(least_chunks, -(-columns // max(1, most_samples // length))))
    width = -(-columns // chunks)
    chunks = -(-columns // width)
    padded = np.full((*leading, length, chunks * width), PADDING, np.int32)
    padded[..., :columns] = positions
    return np.ascontiguousarray(padded.reshape(*leading, length, chunks, width).swapaxes(-3, -2))
