"""What a set of runs shows: scores, curves, aggregates, differing settings and doubts."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfppo.errors import UsageError
from tfppo.report import grouping, scoring, statistics
from tfppo.report.curves import Curve, shared_span
from tfppo.report.options import Options
from tfppo.report.runs import Run, own_metric, read_runs
from tfppo.report.statistics import ENOUGH_SEEDS, Estimate
from tfppo.report.text import printable

_NOT_OF_A_VARIANT = {"env", "seed", "log_path", "save_path", "resume", "progress"}
_AGGREGATES = {
    "IQM": statistics.interquartile_mean,
    "Median": statistics.median,
    "Mean": statistics.mean,
    "Optimality gap": statistics.optimality_gap,
}


class Band(NamedTuple):
    """A line with its 95% interval at each `x`."""

    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Comparison:
    """Reads and scores the runs under `paths`.

    Attributes:
        groups: The runs, by environment and variant. `scores` has their scores.
        warnings: Reasons to read the results with care.
        aggregates: By statistic and variant, of normalised scores. This, `profiles` and
            `efficiency` are empty unless every variant ran two environments or more.
        profiles: By variant, the share of runs above each normalised score.
        efficiency: By variant, the IQM of the normalised curves.
    """

    def __init__(self, paths: Iterable[Path], options: Options, failed: Iterable[Path] = ()):
        notes: list[str] = []
        paths, failed = list(paths), list(failed)
        found = read_runs(paths, options.metric, failed, notes)
        is_open = not options.metric and options.score != "evaluation"
        if is_open and (metric := own_metric(found, notes)):
            lower = options.lower_is_better or metric.startswith("-")
            options = replace(options, metric=metric.removeprefix("-"), lower_is_better=lower)
            found = read_runs(paths, options.metric, failed, notes)
        grouping.group(found, options.group_by, notes)
        self.options = options
        self.groups: dict[tuple[str, str], list[Run]] = {}
        for env in sorted({run.env for run in found}):
            runs = scoring.score([run for run in found if run.env == env], options, notes)
            for run in sorted(runs, key=lambda run: (run.variant, run.seed or 0)):
                self.groups.setdefault((printable(env), printable(run.variant)), []).append(run)
        if not self.groups:
            raise UsageError("\n".join(["No run has a score yet.", *map(printable, notes[:5])]))
        self.envs = list(dict.fromkeys(env for env, _ in self.groups))
        self.variants = sorted({variant for _, variant in self.groups})
        options.check_environments({printable(run.env) for run in found})
        self.scores = {key: np.array([x.score for x in runs]) for key, runs in self.groups.items()}
        self.warnings = [*dict.fromkeys(notes), *self._doubts()]
        self.aggregates: dict[str, dict[str, Estimate]] = {}
        self.profiles: dict[str, Band] = {}
        self.efficiency: dict[str, Band] = {}
        if len(shared := self.shared_envs(self.variants)) > 1:
            self._aggregate(shared)
        elif options.normalize:
            raise UsageError("`normalize` needs two environments that every variant ran.")

    def runs_of(self, env: str) -> dict[str, list[Run]]:
        return {variant: runs for (own, variant), runs in self.groups.items() if own == env}

    def curves(self, env: str, variant: str) -> list[Curve]:
        return [run.curve for run in self.groups[env, variant] if run.curve]

    def shared_envs(self, variants: Sequence[str]) -> list[str]:
        return [env for env in self.envs if all((env, name) in self.groups for name in variants)]

    def mean_curve(self, env: str, variant: str, axis: str) -> Band:
        """The mean over seeds as far as every run has come, at the logged points or at 200."""
        curves = self.curves(env, variant)
        start, end = shared_span(curves, axis)
        x = np.unique(np.concatenate([curve.along(axis) for curve in curves]))
        x = x[(start <= x) & (x <= end)]
        x = np.linspace(start, end, 200) if len(x) > 200 else x
        return Band(x, *statistics.mean(np.column_stack([each.at(axis, x) for each in curves])))

    def arrivals(self) -> Iterator[tuple[str, str, int, float, int, Estimate]]:
        """Environment, variant, seeds, threshold, how many reached it, and the median of when."""
        axis, sign = self.options.axis, self.options.sign
        for key in self.groups:
            if (level := self.options.threshold_for(key[0])) is not None:
                x = np.array([each.first_reaching(axis, level, sign) for each in self.curves(*key)])
                yield *key, len(x), level, int(np.isfinite(x).sum()), statistics.median_time(x)

    def contests(self) -> Iterator[tuple[str, str, int, Estimate, str]]:
        """For each pair: the leader, the other, shared environments, its chance and the verdict."""
        for a, b in itertools.permutations(self.variants, 2):
            if not (envs := self.shared_envs([a, b])):
                continue
            x, y = ([self.options.sign * self.scores[env, name] for env in envs] for name in (a, b))
            chance = statistics.probability_of_improvement(x, y)
            if (round(chance.value, 12), b) < (0.5, a):
                continue
            verdict = f"{a} is better" if chance.low > 0.5 else "no clear difference"
            if min(map(len, x + y)) < ENOUGH_SEEDS:
                verdict = "too few seeds to tell"
            elif not all(any(run.complete for run in self.groups[env, a]) for env in envs):
                verdict = "too early to tell"
            elif any(run.status == "unfinished" for env in envs for run in self.groups[env, b]):
                verdict += f", with {b}'s unfinished runs as the worst"
            yield a, b, len(envs), chance, verdict

    def settings(self, env: str) -> dict[str, dict[str, list[str]]]:
        """By setting and variant, the values among the runs that recorded their settings."""
        groups = {name: [x.settings for x in runs] for name, runs in self.runs_of(env).items()}
        names = {name for runs in groups.values() for settings in runs for name in settings}
        return {
            name: {
                variant: sorted({each.get(name) or "unset" for each in runs if each})
                for variant, runs in groups.items()
                if any(runs)
            }
            for name in sorted(names - _NOT_OF_A_VARIANT)
        }

    def _aggregate(self, envs: Sequence[str]) -> None:
        axis, scales = self.options.axis, {env: self._scale(env) for env in envs}

        def normalised(env: str, values: np.ndarray) -> np.ndarray:
            zero, one = scales[env]
            return (values - zero) / (one - zero) if one != zero else np.ones_like(values)

        scores = {x: [normalised(env, self.scores[env, x]) for env in envs] for x in self.variants}
        every = np.concatenate([env for own in scores.values() for env in own])
        levels = np.linspace(min(0, every.min()), max(1, every.max()), 101)
        for variant, own in scores.items():
            for name, statistic in _AGGREGATES.items():
                self.aggregates.setdefault(name, {})[variant] = statistic(*own)
            self.profiles[variant] = Band(levels, *statistics.share_above(levels, *own))
            span = shared_span([x for env in envs for x in self.curves(env, variant)], axis)
            x = np.unique(np.linspace(*span, 25))
            values = [
                normalised(env, np.column_stack([c.at(axis, x) for c in self.curves(env, variant)]))
                for env in envs
            ]
            self.efficiency[variant] = Band(x, *statistics.interquartile_mean(*values))

    def _scale(self, env: str) -> tuple[float, float]:
        """The scores that count as 0 and 1: untrained (or the worst run, if lower), and the best.

        Starting from the worst run alone would stretch the noise among equals over the whole scale.
        """
        variants = self.runs_of(env)
        untrained = np.mean([x.untrained for name in variants for x in self.curves(env, name)])
        scores = np.concatenate([self.scores[env, name] for name in variants])
        worst, best = (max, min) if self.options.lower_is_better else (min, max)
        return self.options.normalize.get(env) or (float(worst(untrained, *scores)), best(scores))

    def _doubts(self) -> Iterator[str]:
        shared, auc = self.shared_envs(self.variants), self.options.score == "auc"
        axis = self.options.axis if auc else "steps"
        for env in self.envs:
            groups, settings = self.runs_of(env), self.settings(env)
            if few := [f"{x} ({len(runs)})" for x, runs in groups.items() if len(runs) < 5]:
                yield f"{env}: too few seeds to tell for {', '.join(few)}. Use at least 5."
            runs = itertools.chain(*groups.values())
            ends = sorted(run.curve.along(axis)[-1] for run in runs if run.curve and run.complete)
            if ends and ends[0] < 0.9 * ends[-1]:
                scope = "the area covers only what all runs share" if auc else "scores are final"
                yield f"{env}: {scope}, and lengths are {ends[0]:,.0f} to {ends[-1]:,.0f} {axis}."
            for variant in groups:
                mixed = [name for name, row in settings.items() if len(row.get(variant, ())) > 1]
                if names := ", ".join(x for x in mixed if x not in ("threads", "env_workers")):
                    yield f"{env}: the runs of {variant} differ in more than their seed: {names}."
            if env not in shared and len(shared) > 1:
                yield f"{env}: not every variant ran here, so the aggregates omit it."
