"""Copies of the user's objects, here and for workers, which go on using the process's own global generators."""

import copy
import io
import random
from typing import Any

import cloudpickle
import numpy as np

from cleanjax.envs.randomness import GLOBAL_GENERATORS
from cleanjax.errors import UsageError


class PicklingError(UsageError):
    """The environment cannot reach a worker process."""


def copy_of(env: Any, /, **kwargs: Any) -> Any:
    if kwargs:
        raise UsageError(
            f"an environment that is already made takes no env_kwargs ({', '.join(kwargs)}); "
            "pass its class or a function that makes it instead"
        )
    try:
        return copy.deepcopy(env, {id(shared): shared for shared in (random, np.random, *GLOBAL_GENERATORS)})
    except Exception as error:
        raise UsageError(
            f"this {type(env).__name__} cannot be copied ({error}), and a run needs many; "
            "pass a function that makes a new one each time, such as lambda: MyEnv(...)"
        ) from None


def pickled(value: Any, env_id: str) -> bytes:
    buffer = io.BytesIO()
    try:
        _WorkerPickler(buffer).dump(value)
    except Exception as error:
        raise PicklingError(
            f"{env_id} cannot be pickled for a worker process ({error}); open files, locks and connections "
            "inside the function that makes it, or use --env-workers 0"
        ) from None
    return buffer.getvalue()


class _WorkerPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        for index, generator in enumerate(GLOBAL_GENERATORS):
            if value is generator:
                return _global_generator, (index,)
        return super().reducer_override(value)


def _global_generator(index: int) -> Any:
    return GLOBAL_GENERATORS[index]
