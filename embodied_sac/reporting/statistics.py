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


def t_interval(values: np.ndarray) -> tuple[float, float]:
    """Student's, for the mean of two or more. With `t = sqrt(n - 1) tan(a)`, a has the density `cos(a)^(n - 2)`."""
    count = len(values)
    edges = np.linspace(0, min(math.pi / 2, 20 / math.sqrt(count)), 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (count - 2))
    t = math.sqrt(count - 1) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
    spread = t * values.std(ddof=1) / math.sqrt(count)
    return float(values.mean() - spread), float(values.mean() + spread)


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
