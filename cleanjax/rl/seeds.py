"""Every random stream, derived from the run's seed by hashing so that no two runs share one."""

from enum import IntEnum

import numpy as np

SEED_RANGE = 2**30 - 1


class Stream(IntEnum):
    PARAMETERS = 0
    ENVIRONMENTS = 1
    ACTIONS = 2
    MINIBATCHES = 3
    EVALUATION = 4
    LOSSES = 5


def generator(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *indices)))


def key_data(seed: int, stream: Stream, *indices: int) -> np.ndarray:
    """The bits of a JAX key, made without a device."""
    return np.random.SeedSequence(seed, spawn_key=(stream, *indices)).generate_state(2)


def training_seeds(seed: int, envs: range, first_update: int = 0) -> list[int]:
    """One seed for each global environment index; a resumed run gets fresh ones."""
    return [int(generator(seed, Stream.ENVIRONMENTS, first_update, i).integers(SEED_RANGE)) for i in envs]


def evaluation_seeds(seed: int, envs: range) -> list[int]:
    """Seeds from the half of the int32 range that training never uses."""
    return [SEED_RANGE + int(generator(seed, Stream.EVALUATION, i).integers(SEED_RANGE)) for i in envs]
