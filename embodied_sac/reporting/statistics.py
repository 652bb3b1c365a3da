"""Estimates over seeds or episodes, with 95% intervals."""

import math
from collections.abc import Callable

import numpy as np

RESAMPLES = 2000
NUMBERS_AT_ONCE = 1 << 22
Z = 1.959964

Estimator = Callable[[np.ndarray], np.ndarray]


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, without the lowest and the highest quarter, rounded down (Agarwal et al. 2021)."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(-1)


def mean(values: np.ndarray) -> np.ndarray:
    return values.mean(-1)


def bootstrapped(estimate: Estimator, values: np.ndarray) -> np.ndarray:
    """`[..., n]` to `[3, ...]`: the estimate and its percentile interval, which one value does not have."""
    count, centre = values.shape[-1], estimate(values)
    if count == 1:
        return np.stack([centre, *np.full((2, *centre.shape), np.nan)])
    rng, batches = (
        np.random.default_rng(0),
        np.array_split(range(RESAMPLES), 1 + values.size * RESAMPLES // NUMBERS_AT_ONCE),
    )
    again = [estimate(values[..., rng.integers(count, size=(len(batch), count))]) for batch in batches]
    return np.stack([centre, *np.percentile(np.concatenate(again, -1), [2.5, 97.5], axis=-1)])


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Unlike a bootstrap, it does not shrink to a point when all succeed."""
    centre, spread = share + Z**2 / (2 * count), Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2))
    return max(0.0, (centre - spread) / (1 + Z**2 / count)), min(1.0, (centre + spread) / (1 + Z**2 / count))
