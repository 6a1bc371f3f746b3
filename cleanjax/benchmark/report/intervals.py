"""Scores with stratified bootstrap intervals (Agarwal et al. 2021, arXiv 2108.13264).

Each statistic takes one array of scores per environment, with the seeds on the last axis.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

RESAMPLES = 5000
CONFIDENCE = 0.95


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


def estimate(statistic: Callable[..., np.ndarray], strata: Sequence[np.ndarray]) -> Estimate:
    """Seeds are resampled within each environment. One seed says nothing of the spread: no interval."""
    fewest = min(map(len, strata), default=0)
    if fewest < 2:
        return Estimate(float(statistic(*strata))) if fewest else Estimate()
    bootstrap = stats.bootstrap(
        strata, statistic, n_resamples=RESAMPLES, confidence_level=CONFIDENCE, method="percentile", rng=0
    )
    return Estimate(float(statistic(*strata)), *map(float, bootstrap.confidence_interval))
