"""Estimates over seeds, with 95% intervals. tools/interval_coverage.py measures how they cover.

`envs` is always one array per environment, whose last axis is the seed. Any axes before it, such as
the points of a curve, are kept. Environments weigh the same, however many seeds each has. The
aggregates are those of Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

ENOUGH_SEEDS = 5  # For a verdict.
_UPPER = 0.975
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """Three numbers, or three arrays of one shape. The bounds are NaN for a single seed."""

    value: Any
    low: Any
    high: Any


def mean(*envs: np.ndarray) -> Estimate:
    """With Student's t interval, and Welch's degrees of freedom for several environments."""
    value = np.mean([env.mean(-1) for env in envs], axis=0)
    if _fewest(envs) < 2:
        return _around(value, np.nan)
    parts = [env.var(-1, ddof=1) / env.shape[-1] for env in envs]
    total = np.sum(parts, axis=0)
    shares = [np.where(total > 0, part / np.where(total > 0, total, 1), 1) for part in parts]
    freedom = 1 / sum(x**2 / (env.shape[-1] - 1) for x, env in zip(shares, envs, strict=True))
    return _around(value, stats.t.ppf(_UPPER, freedom) * np.sqrt(total) / len(envs))


def median(*envs: np.ndarray) -> Estimate:
    """The median over environments of the mean over seeds, and likewise of its bounds."""
    value, low, high = np.median([mean(env) for env in envs], axis=0)
    return Estimate(value, low, high)


def optimality_gap(*envs: np.ndarray) -> Estimate:
    """By how much a run falls short of 1, on average. A run above 1 falls short by 0."""
    value, low, high = mean(*(np.maximum(1 - env, 0) for env in envs))
    return Estimate(value, np.maximum(low, 0), high)


def interquartile_mean(*envs: np.ndarray) -> Estimate:
    """The mean of the middle half of all runs. A run that straddles a quartile counts in part.

    The interval is Student's t times the standard error of a stratified bootstrap.
    """
    seeds = _fewest(envs)
    if seeds < 2:
        return _around(_middle_half(envs), np.nan)
    rng = np.random.default_rng(0)  # The same runs give the same report.
    draws = [
        env[..., rng.integers(env.shape[-1], size=(_RESAMPLES, env.shape[-1]))] for env in envs
    ]
    error = _middle_half(draws).std(-1) * np.sqrt(seeds / (seeds - 1))
    return _around(_middle_half(envs), stats.t.ppf(_UPPER, seeds - 1) * error)


def share_above(levels: np.ndarray, *envs: np.ndarray) -> Estimate:
    """The share of runs that score above each level, with Clopper and Pearson's interval."""
    value = np.mean([(env > levels[:, None]).mean(-1) for env in envs], axis=0)
    if _fewest(envs) < 2:
        return _around(value, np.nan)
    runs = len(envs) ** 2 / sum(1 / len(env) for env in envs)  # All, if the seeds are equal.
    above, below = runs * value, runs * (1 - value)
    low = np.nan_to_num(stats.beta.ppf(1 - _UPPER, above, below + 1), nan=0)
    return Estimate(value, low, np.nan_to_num(stats.beta.ppf(_UPPER, above + 1, below), nan=1))


def median_time(times: np.ndarray) -> Estimate:
    """The median of times that are infinite for "never", between two of the runs (the sign test).

    Up to five runs cannot enclose it often enough, so Student's interval is added to their range.
    """
    ordered, value = np.sort(times), float(np.median(times))
    if len(times) < 2:
        return _around(value, np.nan)
    if rank := int(stats.binom.ppf(1 - _UPPER, len(times), 0.5)):
        return Estimate(value, ordered[rank - 1], ordered[-rank])
    if np.isinf(ordered[-1]):
        return Estimate(value, ordered[0] if len(times) >= ENOUGH_SEEDS else 0.0, np.inf)
    _, low, high = mean(times)
    return Estimate(value, max(0.0, min(low, ordered[0])), max(high, ordered[-1]))


def probability_of_improvement(a: Sequence[np.ndarray], b: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run of `a` beats a run of `b`, averaged over environments.

    A tie counts half, which makes each term Mann and Whitney's U / (m n). The interval holds every
    chance from which the estimate is within 1.96 standard errors, at Hanley and McNeil's variance.
    """
    pairs = list(zip(a, b, strict=True))
    value = np.mean([(1 + np.sign(x[:, None] - y).mean()) / 2 for x, y in pairs])
    if _fewest([*a, *b]) < 2:
        return _around(value, np.nan)
    p = np.linspace(0, 1, 10_001)
    overlap = (1 - p) / (2 - p) + p / (1 + p)
    sizes = [(len(x), len(y)) for x, y in pairs]
    variance = sum(p * (1 - p) * (1 + ((m + n) / 2 - 1) * overlap) / (m * n) for m, n in sizes)
    continuity = max(0.5 / (m * n) for m, n in sizes)
    reach = (stats.norm.ppf(_UPPER) * np.sqrt(variance) + continuity) / len(pairs)
    plausible = p[abs(p - value) <= reach]
    return Estimate(value, plausible[0], plausible[-1])


def _middle_half(envs: Sequence[np.ndarray]) -> np.ndarray:
    seeds = [env.shape[-1] for env in envs]
    weights = np.concatenate([np.full(count, 1 / count / len(envs)) for count in seeds])
    runs = np.concatenate(envs, axis=-1)
    quantiles = weights[runs.argsort()].cumsum(axis=-1).clip(0.25, 0.75)
    return 2 * (np.sort(runs) * np.diff(quantiles, prepend=0.25)).sum(axis=-1)


def _fewest(envs: Sequence[np.ndarray]) -> int:
    return min(env.shape[-1] for env in envs)


def _around(value: Any, half_width: Any) -> Estimate:
    return Estimate(value, value - half_width, value + half_width)
