"""A comparison as tables of text, which the page and the terminal both show."""

import math
from dataclasses import dataclass

from tfppo.compare.comparison import Comparison
from tfppo.compare.logs import WINDOW
from tfppo.compare.statistics import Estimate
from tfppo.compare.terminal import printable

ACROSS_ENVIRONMENTS = "Across environments"
_RETURN = f"the mean return of its last {WINDOW} training episodes"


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
        _arrivals(comparison),
        _contests(comparison),
        _across_environments(comparison),
        _settings(comparison),
    ]
    return [section for section in every if section.rows]


def _final_scores(comparison: Comparison, score: str) -> Section:
    options = comparison.options
    metric = options.metric and printable(options.metric)
    meaning = {
        "training": f"its last logged {metric}" if metric else _RETURN,
        "evaluation": "its mean return in evaluation, after training",
        "auc": f"the area under its curve of {metric or 'returns'}, divided by the {options.axis} "
        "that all runs of the environment cover",
    }[score]
    direction = " Lower is better." if options.lower_is_better else ""
    return Section(
        "Area under the curve" if score == "auc" else "Final scores",
        f"A run's score is {meaning}.{direction} Intervals are bootstrapped over seeds.",
        ["Environment", "Variant", "Seeds", "Mean", "95% interval"],
        [
            [env, variant, str(len(comparison.scores[env][variant])), *_cells(mean)]
            for (env, variant), mean in comparison.means.items()
        ],
        numeric=(2, 3, 4),
    )


def _arrivals(comparison: Comparison) -> Section:
    axis = comparison.options.axis

    def text(number: float) -> str:
        return "never" if math.isinf(number) else f"{number:,.{0 if axis == 'steps' else 1}f}"

    rows = []
    for (env, variant), each in comparison.arrivals.items():
        value, low, high = map(text, each.median)
        interval = "none" if math.isnan(each.median.low) else f"{low} to {high}"
        interval = "never" if math.isinf(each.median.low) else interval
        reached = f"{each.reached} of {each.seeds}"
        rows.append([env, variant, f"{each.threshold:g}", reached, value, interval])
    return Section(
        f"{axis.capitalize()} to the threshold",
        "When a run's curve first reaches the threshold. The median counts the runs that ended "
        "without reaching it as later than all others.",
        ["Environment", "Variant", "Threshold", "Reached", "Median", "95% interval"],
        rows,
        numeric=(2, 3, 4, 5),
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
    estimates = comparison.aggregates.estimates if comparison.aggregates else {}
    side = "higher" if comparison.options.lower_is_better else "lower"
    scale = (
        "0 and 1 are the scores given with --normalize"
        if comparison.options.normalize
        else f"1 is the best run in this report, and 0 is the untrained policy or, if {side}, the "
        "worst run"
    )
    return Section(
        ACROSS_ENVIRONMENTS,
        f"Aggregates of normalised scores. On each environment, {scale}. The interquartile mean "
        "(IQM) is the steadiest. The optimality gap is the mean shortfall from 1.",
        ["Statistic", "Variant", "Value", "95% interval"],
        [
            [name, variant, *_cells(estimate, 2)]
            for name, variants in estimates.items()
            for variant, estimate in variants.items()
        ],
        numeric=(2, 3),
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
