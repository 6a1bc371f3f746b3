"""What is read from `info`: the legal actions, and the numbers at an episode's end."""

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np

MASK_KEY = "action_mask"
MASK_KEYS = (MASK_KEY, "action_masks", "legal_action_mask")
NOT_RESULTS = {*MASK_KEYS, "TimeLimit.truncated", "final_observation", "terminal_observation"}


def mask_in(info: Mapping[str, Any]) -> Any:
    for key in MASK_KEYS:
        if key in info:
            return info[key]
    return None


def named_values(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested dictionaries give names such as `a/b`."""
    for key, value in info.items():
        if key in NOT_RESULTS or str(key).startswith("_"):
            continue
        if isinstance(value, Mapping):
            yield from named_values(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def numbers_in(info: Mapping[Any, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in named_values(info) if _is_scalar(value) and math.isfinite(value)}


def numbers_at(batches: Mapping[str, Any], index: Any) -> dict[str, float]:
    """The finite ones, from arrays with an entry for each environment."""
    values = ((name, float(np.asarray(batch)[index])) for name, batch in batches.items())
    return {name: value for name, value in values if math.isfinite(value)}


def _is_scalar(value: Any) -> bool:
    if hasattr(value, "__array__") and getattr(value, "shape", None) == ():
        return np.asarray(value).dtype.kind in "biuf"
    return isinstance(value, Real)
