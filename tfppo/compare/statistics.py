"""Estimates over seeds, with 95% bootstrap intervals.

Every statistic takes arrays whose last axis is the seed. The aggregates across environments are
those of Agarwal et al. 2021, "Deep RL at the Edge of the Statistical Precipice".
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
ENOUGH_SEEDS = 5  # With fewer, intervals miss far more often than they claim: docs/comparing.md.
_RESAMPLES = 10_000
_BAND_RESAMPLES = 2_000
_NEVER = 1e140  # Stands in for infinity, between whose values no percentile can be interpolated.


class Estimate(NamedTuple):
    """The bounds are NaN where there is only one seed to resample."""

    value: float
    low: float
    high: float


def mean(scores: np.ndarray) -> Estimate:
    return _estimate(_mean, [scores])


def mean_band(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of the mean at each point of `curves`, which is [points, seeds]."""
    return _interval(_mean, [curves], _BAND_RESAMPLES)


def interquartile_mean(scores: Sequence[np.ndarray]) -> Estimate:
    """The mean of the middle half of all runs, given one array per environment.

    Environments weigh the same however many seeds each has, and a run that straddles a quartile
    counts in part. With equal seeds and a multiple of four runs, this is `trim_mean(runs, 0.25)`.
    """
    return _estimate(_interquartile_mean, scores)


def interquartile_band(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The IQM and its bounds at each point, given one [points, seeds] array per environment."""
    return _interquartile_mean(*curves), *_interval(_interquartile_mean, curves, _BAND_RESAMPLES)


def mean_of_means(scores: Sequence[np.ndarray]) -> Estimate:
    """The mean over environments of the mean over seeds, given one array per environment."""
    return _estimate(_mean_of_means, scores)


def median_of_means(scores: Sequence[np.ndarray]) -> Estimate:
    """The median over environments of the mean over seeds."""
    return _estimate(lambda *envs: np.median(list(map(_mean, envs)), axis=0), scores)


def optimality_gap(scores: Sequence[np.ndarray]) -> Estimate:
    """By how much a run falls short of 1, on average. A run above 1 falls short by 0."""
    return mean_of_means([np.maximum(1 - env, 0) for env in scores])


def performance_profile(
    scores: Sequence[np.ndarray], levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of runs that score above each level, and its bounds."""
    above = [(env > levels[:, None]).astype(float) for env in scores]
    return _mean_of_means(*above), *_interval(_mean_of_means, above, _BAND_RESAMPLES)


def median_arrival(times: np.ndarray) -> Estimate:
    """The median of `times`, in which a run that never arrived is infinite."""
    found = _estimate(lambda each: np.median(each, axis=-1), [np.minimum(times, _NEVER)])
    return Estimate(*(np.inf if number > _NEVER * 1e-20 else number for number in found))


def probability_of_improvement(a: Sequence[np.ndarray], b: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run of `a` beats a run of `b`, averaged over environments.

    A tie counts half, which makes each environment's term Mann and Whitney's U / (n m).
    """

    def beats(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (1 + np.sign(x[..., :, None] - y[..., None, :]).mean(axis=(-2, -1))) / 2

    def statistic(*samples: np.ndarray) -> np.ndarray:
        return np.mean(list(map(beats, samples[: len(a)], samples[len(a) :])), axis=0)

    return _estimate(statistic, [*a, *b])


def normalise(scores: np.ndarray, worst: float, best: float) -> np.ndarray:
    """0 at `worst` and 1 at `best`. If those are equal, every run is the best."""
    return (scores - worst) / (best - worst) if best > worst else np.ones_like(scores)


def expanded_confidence(seeds: Sequence[int]) -> float:
    """The level at which to cut the bootstrap distribution of samples of these sizes.

    With n seeds that distribution is too narrow by √((n − 1) / n) and lacks the tails of
    Student's t. Hesterberg's (2015) expanded percentile interval makes up for both.
    """
    n, degrees_of_freedom = min(seeds), sum(seeds) - len(seeds)
    width = np.sqrt(n / (n - 1)) * stats.t.ppf((1 + CONFIDENCE) / 2, degrees_of_freedom)
    return min(1 - 2 * stats.norm.sf(width), 1 - 1e-9)


def _mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(axis=-1)


def _mean_of_means(*envs: np.ndarray) -> np.ndarray:
    return np.mean(list(map(_mean, envs)), axis=0)


def _interquartile_mean(*envs: np.ndarray) -> np.ndarray:
    seeds = [env.shape[-1] for env in envs]
    weights = np.concatenate([np.full(count, 1 / count / len(envs)) for count in seeds])
    runs = np.concatenate(envs, axis=-1)
    quantiles = weights[runs.argsort()].cumsum(axis=-1).clip(0.25, 0.75)
    return 2 * (np.sort(runs) * np.diff(quantiles, prepend=0.25)).sum(axis=-1)


def _estimate(statistic: Callable[..., np.ndarray], samples: Sequence[np.ndarray]) -> Estimate:
    low, high = _interval(statistic, samples, _RESAMPLES)
    return Estimate(float(statistic(*samples)), float(low), float(high))


def _interval(
    statistic: Callable[..., np.ndarray], samples: Sequence[np.ndarray], resamples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Resamples the seeds of each sample on their own: a stratified bootstrap."""
    seeds = [sample.shape[-1] for sample in samples]
    if min(seeds) < 2:
        unknown = np.full_like(statistic(*samples), np.nan)
        return unknown, unknown
    return stats.bootstrap(
        samples,
        lambda *resampled, axis: statistic(*resampled),
        axis=-1,
        vectorized=True,
        n_resamples=resamples,
        batch=1000,
        method="percentile",
        confidence_level=expanded_confidence(seeds),
        random_state=np.random.default_rng(0),  # The same runs give the same report.
    ).confidence_interval
