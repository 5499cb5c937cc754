"""The report's figure: for each environment, curves against steps and time, and the scores."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfppo.compare import curves, style, terminal
from tfppo.compare.comparison import Comparison
from tfppo.compare.labels import Labels
from tfppo.compare.logs import WINDOW
from tfppo.compare.runs import Run
from tfppo.compare.style import Look

_POINTS = 200
_NOTICEABLY_LONGER = 1.05
_LEGEND_COLUMNS = 5
_NAME_COLUMNS = 28  # Characters in a line of a variant's name.
_TITLE_COLUMNS = 44
_LINE_INCHES = 0.18


def png(comparison: Comparison, score: str, labels: Labels) -> bytes:
    with style.applied(labels):
        return style.encoded(_figure(comparison, score, labels), "png")


def _figure(comparison: Comparison, score: str, labels: Labels) -> Figure:
    looks, metric = style.looks(comparison.variants), comparison.options.metric
    names = {variant: labels.wrapped(variant, _NAME_COLUMNS) for variant in looks}
    titles = {env: labels.wrapped(env, _TITLE_COLUMNS) for env in comparison.groups}
    name_height = _LINE_INCHES * style.lines_in(names.values())
    title_height = _LINE_INCHES * style.lines_in(titles.values())
    widest = max(terminal.width(line) for name in names.values() for line in name.split("\n"))
    columns = _LEGEND_COLUMNS if widest <= _NAME_COLUMNS // 2 else 3
    row_height = max(2.8, (name_height + 0.1) * len(names) + 0.6) + title_height
    legend_height = (name_height + 0.07) * math.ceil(len(names) / columns) + 0.2
    height = row_height * len(titles) + legend_height
    figure = Figure(figsize=(12 + 0.07 * widest, height), layout="constrained")
    grid = figure.subplots(len(comparison.groups), 3, squeeze=False, width_ratios=[3, 3, 2])
    quantity = labels.wrapped(metric, _NAME_COLUMNS) if metric else None
    score_label = "Final value" if metric else f"Final {score} score"
    for env, (by_steps, by_time, finals) in zip(comparison.groups, grid, strict=True):
        by_time.sharey(by_steps)
        for axes, axis in [(by_steps, "steps"), (by_time, "seconds")]:
            for variant, runs in comparison.groups[env].items():
                band = comparison.mean_curve(env, variant, axis)
                style.draw_band(axes, band, looks[variant])
                _draw_longer_runs(axes, runs, axis, band.x[-1], looks[variant])
            if (threshold := comparison.options.threshold_for(env)) is not None:
                axes.axhline(threshold, color="0.5", linewidth=0.8)
            style.label_x(axes, axis)
        _draw_scores(finals, comparison, env, looks, names)
        by_steps.set_title(titles[env], loc="left", fontweight=labels.title_weight)
        by_steps.set_ylabel(quantity or f"Return, last {WINDOW} episodes")
        finals.set_xlabel("Mean height of the curve" if score == "auc" else score_label)
    style.add_legend(figure, looks.values(), list(names.values()), columns)
    return figure


def _draw_longer_runs(axes: Axes, runs: Sequence[Run], axis: str, end: float, look: Look) -> None:
    """Past the `end` of the shortest run, the others go on alone."""
    for run in runs:
        own = run.curve.along(axis)
        if own[-1] > _NOTICEABLY_LONGER * end:
            rest = np.linspace(max(end, own[0]), own[-1], _POINTS)
            values = curves.sampled([run.curve], axis, rest)
            axes.plot(rest, values, color=look[0], linestyle=look[1], linewidth=0.6, alpha=0.5)


def _draw_scores(
    axes: Axes,
    comparison: Comparison,
    env: str,
    looks: Mapping[str, Look],
    names: Mapping[str, str],
) -> None:
    variants = comparison.scores[env]
    for row, (variant, scores) in enumerate(variants.items()):
        mean, (colour, _) = comparison.means[env, variant], looks[variant]
        axes.plot([mean.low, mean.high], [row, row], color=colour, linewidth=2)
        axes.plot(mean.value, row, "D", color=colour)
        axes.plot(scores, np.full(len(scores), row + 0.2), ".", color=colour, alpha=0.6)
    axes.set_yticks(range(len(variants)), [names[variant] for variant in variants])
    axes.set_ylim(len(variants) - 0.4, -0.5)
    axes.locator_params(axis="x", nbins=4)
