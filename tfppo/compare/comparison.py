"""What a set of runs shows: scores, aggregates, differing settings, and reasons for doubt."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfppo.compare import curves, statistics
from tfppo.compare.aggregates import Aggregates
from tfppo.compare.curves import Band
from tfppo.compare.options import Options
from tfppo.compare.runs import Run
from tfppo.compare.statistics import ENOUGH_SEEDS, Estimate

_NOT_OF_A_VARIANT = {"env", "seed", "log_path", "save_path", "resume", "progress"}
_SHARE_OF_CORES = {"threads", "env_workers"}
_SIMILAR_LENGTH = 0.9
_POINTS = 200


@dataclass(frozen=True)
class Contest:
    """Two variants on the environments that both ran. `leader` wins at least half the time."""

    leader: str
    other: str
    envs: int
    seeds: int  # The fewest that either has on any of those environments.
    probability: Estimate

    @property
    def verdict(self) -> str:
        if self.seeds < ENOUGH_SEEDS:
            return "too few seeds to tell"
        return f"{self.leader} is better" if self.probability.low > 0.5 else "no clear difference"


@dataclass(frozen=True)
class Arrival:
    """How soon a variant's runs reach a threshold. The median is infinite unless most do."""

    threshold: float
    seeds: int
    reached: int
    median: Estimate


def mean_curve(runs: Sequence[Run], axis: str) -> Band:
    """The mean over seeds against `axis` (steps or seconds), as far as every run has come.

    It has the points that the runs logged or, if those are too many, evenly spaced ones.
    """
    own = [run.curve for run in runs]
    start, end = curves.shared_span(own, axis)
    logged = np.unique(np.concatenate([curve.along(axis) for curve in own]))
    x = logged[(start <= logged) & (logged <= end)]
    if len(x) > _POINTS:
        x = np.linspace(start, end, _POINTS)
    values = curves.sampled(own, axis, x)
    return Band(x, values.mean(axis=1), *statistics.mean_band(values))


class Comparison:
    """`groups[env][variant]` holds the runs, and `scores[env][variant]` their scores."""

    def __init__(self, runs: Sequence[Run], options: Options | None = None) -> None:
        self.runs, self.options = runs, options or Options()
        self._mean_curves: dict[tuple[str, str, str], Band] = {}
        self.variants = sorted({run.variant for run in runs})
        self.groups: dict[str, dict[str, list[Run]]] = {}
        for run in runs:
            self.groups.setdefault(run.env, {}).setdefault(run.variant, []).append(run)
        self.scores = {
            env: {name: np.array([run.score for run in group]) for name, group in groups.items()}
            for env, groups in self.groups.items()
        }

    @cached_property
    def means(self) -> dict[tuple[str, str], Estimate]:
        return {
            (env, variant): statistics.mean(scores)
            for env, variants in self.scores.items()
            for variant, scores in variants.items()
        }

    @cached_property
    def arrivals(self) -> dict[tuple[str, str], Arrival]:
        """By environment and variant, where there is a threshold."""
        arrivals, axis, sign = {}, self.options.axis, self.options.sign
        for env, groups in self.groups.items():
            if (threshold := self.options.threshold_for(env)) is None:
                continue
            for variant, runs in groups.items():
                x = np.array([curves.first_reaching(r.curve, axis, threshold, sign) for r in runs])
                reached, median = int(np.isfinite(x).sum()), statistics.median_arrival(x)
                arrivals[env, variant] = Arrival(threshold, len(runs), reached, median)
        return arrivals

    @cached_property
    def aggregates(self) -> Aggregates | None:
        """Over the environments that every variant ran, if there are several."""
        scales = {env: self.scale(env) for env in self.shared_envs(self.variants)}
        if len(scales) < 2:
            return None
        groups = {name: {env: self.groups[env][name] for env in scales} for name in self.variants}
        return Aggregates(groups, scales, self.options.axis, self.options.sign)

    def mean_curve(self, env: str, variant: str, axis: str) -> Band:
        if (env, variant, axis) not in self._mean_curves:
            self._mean_curves[env, variant, axis] = mean_curve(self.groups[env][variant], axis)
        return self._mean_curves[env, variant, axis]

    def shared_envs(self, variants: Sequence[str]) -> list[str]:
        return [env for env, groups in self.groups.items() if groups.keys() >= set(variants)]

    def scale(self, env: str) -> tuple[float, float]:
        """The returns that count as 0 and 1: untrained (or the worst run, if lower), and the best.

        Starting from the worst run alone would stretch the noise among equals over the whole scale.
        """
        if env in self.options.normalize:
            return self.options.normalize[env]
        runs = [run for run in self.runs if run.env == env]
        untrained = float(np.mean([run.curve.untrained for run in runs]))
        worst, best = (max, min) if self.options.lower_is_better else (min, max)
        return worst(untrained, *(run.score for run in runs)), best(run.score for run in runs)

    def interquartile_means(self) -> dict[str, Estimate]:
        """Of normalised scores, over the environments that every variant ran, if several."""
        return self.aggregates.estimates["IQM"] if self.aggregates else {}

    def contests(self) -> Iterator[Contest]:
        for first, second in itertools.combinations(self.variants, 2):
            if envs := self.shared_envs([first, second]):
                sign = self.options.sign
                a, b = ([sign * self.scores[env][x] for env in envs] for x in (first, second))
                chance = statistics.probability_of_improvement(a, b)
                if chance.value < 0.5:
                    first, second = second, first
                    chance = Estimate(1 - chance.value, 1 - chance.high, 1 - chance.low)
                yield Contest(first, second, len(envs), min(map(len, a + b)), chance)

    def differing_settings(self, env: str) -> dict[str, dict[str, str]]:
        """`[setting][variant]`, among the variants whose runs recorded their settings."""
        groups = {
            variant: recorded
            for variant, runs in self.groups[env].items()
            if (recorded := [run for run in runs if run.settings])
        }
        table = {
            name: {variant: " / ".join(_values(runs, name)) for variant, runs in groups.items()}
            for name in _setting_names([run for runs in groups.values() for run in runs])
        }
        return {name: row for name, row in table.items() if len(set(row.values())) > 1}

    def warnings(self) -> Iterator[str]:
        everywhere = self.shared_envs(self.variants)
        for env, groups in self.groups.items():
            for warning in _doubts(groups, self.options):
                yield f"{env}: {warning}"
            if env not in everywhere and len(everywhere) > 1:
                yield f"{env}: not every variant ran here, so the interquartile mean omits it."
        if self.options.normalize and not self.aggregates:
            yield "--normalize has no effect, since the variants share fewer than two environments."


def _doubts(groups: dict[str, list[Run]], options: Options) -> Iterator[str]:
    """Reasons to distrust the comparison of the variants on one environment."""
    if few := [
        f"{name} ({len(runs)})" for name, runs in groups.items() if len(runs) < ENOUGH_SEEDS
    ]:
        yield f"too few seeds to tell for {', '.join(few)}. Use at least {ENOUGH_SEEDS}."
    runs = [run for group in groups.values() for run in group]
    if unfinished := [run.path.name for run in runs if run.unfinished]:
        yield f"scored although unfinished: {', '.join(unfinished)}."
    by_length = sorted(runs, key=lambda run: run.curve.steps[-1])
    shortest, longest = by_length[0], by_length[-1]
    if options.score == "auc":
        start, end = curves.shared_span([run.curve for run in runs], options.axis)
        furthest = max(run.curve.along(options.axis)[-1] for run in runs)
        if end < _SIMILAR_LENGTH * furthest:
            yield (
                f"the area covers only what all runs share, {start:,.0f} to {end:,.0f} of "
                f"{furthest:,.0f} {options.axis}."
            )
    elif shortest.curve.steps[-1] < _SIMILAR_LENGTH * longest.curve.steps[-1]:
        yield (
            f"runs are scored at different lengths, from {shortest.curve.steps[-1]:,.0f} steps "
            f"({shortest.path.name}) to {longest.curve.steps[-1]:,.0f} ({longest.path.name})."
        )
    for variant, group in groups.items():
        recorded = [run for run in group if run.settings]
        names = [name for name in _setting_names(recorded) if name not in _SHARE_OF_CORES]
        if mixed := [name for name in names if len(_values(recorded, name)) > 1]:
            yield f"the runs of {variant} differ in more than their seed: {', '.join(mixed)}."


def _setting_names(runs: Sequence[Run]) -> list[str]:
    return sorted({name for run in runs for name in run.settings} - _NOT_OF_A_VARIANT)


def _values(runs: Sequence[Run], setting: str) -> list[str]:
    return sorted({run.settings.get(setting) or "unset" for run in runs})
