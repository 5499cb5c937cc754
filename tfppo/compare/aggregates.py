"""Normalised scores across environments: the aggregates and curves of Agarwal et al. 2021."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tfppo.compare import curves, statistics
from tfppo.compare.curves import Band
from tfppo.compare.runs import Run
from tfppo.compare.statistics import Estimate

_STATISTICS = {
    "IQM": statistics.interquartile_mean,
    "Median": statistics.median_of_means,
    "Mean": statistics.mean_of_means,
    "Optimality gap": statistics.optimality_gap,
}
_PROFILE_POINTS = 101
_CURVE_POINTS = 25


class Aggregates:
    """`groups[variant][env]` holds the runs, and `scales[env]` the scores that count as 0 and 1.

    `sign` is -1 if a lower score is better. A higher normalised score always is.
    """

    def __init__(
        self,
        groups: Mapping[str, Mapping[str, Sequence[Run]]],
        scales: Mapping[str, tuple[float, float]],
        axis: str,
        sign: int,
    ) -> None:
        self._groups, self._scales, self._axis, self._sign = groups, scales, axis, sign
        self._scores = {
            variant: [
                self._normalised(env, np.array([run.score for run in runs]))
                for env, runs in envs.items()
            ]
            for variant, envs in groups.items()
        }

    @cached_property
    def estimates(self) -> dict[str, dict[str, Estimate]]:
        """`[statistic][variant]`."""
        return {
            name: {variant: statistic(scores) for variant, scores in self._scores.items()}
            for name, statistic in _STATISTICS.items()
        }

    @cached_property
    def profiles(self) -> dict[str, Band]:
        """By variant, the share of runs that score above each level."""
        every = np.concatenate([env for scores in self._scores.values() for env in scores])
        levels = np.linspace(min(0, every.min()), max(1, every.max()), _PROFILE_POINTS)
        return {
            variant: Band(levels, *statistics.performance_profile(scores, levels))
            for variant, scores in self._scores.items()
        }

    @cached_property
    def efficiency(self) -> dict[str, Band]:
        """By variant, the IQM of the normalised curves, as far as its shortest run goes."""
        bands = {}
        for variant, envs in self._groups.items():
            own = {env: [run.curve for run in runs] for env, runs in envs.items()}
            span = curves.shared_span([each for env in own for each in own[env]], self._axis)
            x = np.unique(np.linspace(*span, _CURVE_POINTS))
            values = [self._normalised(env, curves.sampled(own[env], self._axis, x)) for env in own]
            bands[variant] = Band(x, *statistics.interquartile_band(values))
        return bands

    def _normalised(self, env: str, values: np.ndarray) -> np.ndarray:
        worst, best = self._scales[env]
        return statistics.normalise(self._sign * values, self._sign * worst, self._sign * best)
