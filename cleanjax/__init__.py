"""Asynchronous PPO, IMPALA and APPO in JAX: `train`, `evaluate` and `load_policy`.

Importing this package does not import JAX; the first use of one of those does.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cleanjax.errors import RunError, UsageError

if TYPE_CHECKING:
    from cleanjax.api import Result, Score, Update, evaluate, train
    from cleanjax.evaluation.loading import TrainedPolicy, load_policy

__all__ = ["Result", "RunError", "Score", "TrainedPolicy", "Update", "UsageError", "evaluate", "load_policy", "train"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'cleanjax' has no attribute {name!r}")
    # Loading a policy needs no environment and no trainer.
    module = "evaluation.loading" if name in ("load_policy", "TrainedPolicy") else "api"
    return getattr(importlib.import_module(f"cleanjax.{module}"), name)


def __dir__() -> list[str]:
    return __all__
