"""A comparison as tables of text, which the page and the terminal both show."""

import math
from dataclasses import dataclass

from tfppo.compare.comparison import Comparison
from tfppo.compare.logs import WINDOW
from tfppo.compare.statistics import Estimate
from tfppo.compare.terminal import printable

_SCORES = {
    "training": f"the mean return of its last {WINDOW} training episodes",
    "evaluation": "its mean return in evaluation, after training",
}


@dataclass(frozen=True)
class Section:
    """`numeric` holds the indices of the columns to align on the right."""

    title: str
    explanation: str
    header: list[str]
    rows: list[list[str]]
    numeric: tuple[int, ...] = ()


def sections(comparison: Comparison, score: str) -> list[Section]:
    """Those that have something to show."""
    every = [
        _final_scores(comparison, score),
        _contests(comparison),
        _across_environments(comparison),
        _settings(comparison),
    ]
    return [section for section in every if section.rows]


def _final_scores(comparison: Comparison, score: str) -> Section:
    return Section(
        "Final scores",
        f"A run's score is {_SCORES[score]}. Intervals are bootstrapped over seeds.",
        ["Environment", "Variant", "Seeds", "Mean", "95% interval"],
        [
            [env, variant, str(len(comparison.scores[env][variant])), *_cells(mean)]
            for (env, variant), mean in comparison.means.items()
        ],
        numeric=(2, 3, 4),
    )


def _contests(comparison: Comparison) -> Section:
    return Section(
        "Which is better?",
        "The chance that a run of A beats a run of B, averaged over the environments that both "
        "ran. A is called better if the interval lies above 0.5. No clear difference does not "
        "mean that the two are equal.",
        ["A", "B", "Environments", "P(A beats B)", "95% interval", "Verdict"],
        [
            [each.leader, each.other, str(each.envs), *_cells(each.probability, 2), each.verdict]
            for each in comparison.contests()
        ],
        numeric=(2, 3, 4),
    )


def _across_environments(comparison: Comparison) -> Section:
    return Section(
        "Across environments",
        "The interquartile mean (IQM) of normalised scores. On each environment, 1 is the best run "
        "in this report, and 0 is the untrained policy or, if lower, the worst run.",
        ["Variant", "IQM", "95% interval"],
        [[variant, *_cells(iqm, 2)] for variant, iqm in comparison.interquartile_means().items()],
        numeric=(1, 2),
    )


def _settings(comparison: Comparison) -> Section:
    variants = sorted({run.variant for run in comparison.runs if run.settings})
    places: dict[tuple[str, ...], list[str]] = {}
    for env in comparison.groups:
        for name, values in comparison.differing_settings(env).items():
            row = (printable(name), *(printable(values.get(variant, "")) for variant in variants))
            places.setdefault(row, []).append(env)
    return Section(
        "Settings that differ",
        "Among the variants whose runs have a config.flags.",
        ["Setting", *variants, "Environments"],
        [
            [*row, "all" if len(envs) == len(comparison.groups) else ", ".join(envs)]
            for row, envs in sorted(places.items())
        ],
    )


def _cells(estimate: Estimate, decimals: int | None = None) -> list[str]:
    """The value and its interval, by default to four figures."""
    if decimals is None:
        largest = max(abs(number) for number in estimate if not math.isnan(number)) or 1
        decimals = min(max(3 - math.floor(math.log10(largest)), 0), 8)
    value, low, high = (f"{number:.{decimals}f}" for number in estimate)
    return [value, "none" if math.isnan(estimate.low) else f"{low} to {high}"]
