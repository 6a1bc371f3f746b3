"""Scores with stratified bootstrap intervals (Agarwal et al. 2021, arXiv 2108.13264).

Each statistic takes one array of scores per environment, with the seeds on the last axis.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 5000
CONFIDENCE = 0.95
BATCH_VALUES = 2**22  # Bounds the memory for a whole curve's resamples.


class Estimate(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None


def mean(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.mean([scores.mean(axis) for scores in strata], axis=0)


def median(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.median([scores.mean(axis) for scores in strata], axis=0)


def interquartile_mean(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis=axis)


def interval(statistic: Callable[..., np.ndarray], strata: Sequence[np.ndarray]) -> np.ndarray | None:
    """Low and high. Seeds are resampled within each environment. One seed says nothing of the spread."""
    if min(scores.shape[-1] for scores in strata) < 2:
        return None
    bootstrap = stats.bootstrap(
        strata,
        statistic,
        axis=-1,
        n_resamples=RESAMPLES,
        batch=max(1, BATCH_VALUES // strata[0].size) if strata[0].ndim > 1 else None,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=0,
    )
    return np.array(bootstrap.confidence_interval)


def estimate(statistic: Callable[..., np.ndarray], strata: Sequence[np.ndarray]) -> Estimate:
    if not min(map(len, strata), default=0):
        return Estimate()
    bounds = interval(statistic, strata)
    return Estimate(float(statistic(*strata)), *([] if bounds is None else bounds.tolist()))
