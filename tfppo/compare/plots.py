"""The report's figure: for each environment, curves against steps and time, and final scores."""

import io
import itertools
import math
from collections.abc import Iterable, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tfppo.compare import statistics, terminal
from tfppo.compare.comparison import Comparison
from tfppo.compare.destinations import PNG_SOFTWARE
from tfppo.compare.labels import Labels
from tfppo.compare.logs import WINDOW
from tfppo.compare.runs import Run

_POINTS = 200
_NOTICEABLY_LONGER = 1.05
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"]
_DASHES = ["-", "--", ":", "-."]
_LEGEND_COLUMNS = 5
_NAME_COLUMNS = 28  # Characters in a line of a variant's name.
_TITLE_COLUMNS = 44
_LINE_INCHES = 0.18
_STYLE: dict = {
    "text.parse_math": False,  # Names are text, dollar signs and all.
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "lines.linewidth": 1.8,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


def png(comparison: Comparison, score: str, labels: Labels) -> bytes:
    image = io.BytesIO()
    with matplotlib.rc_context(_STYLE | {"font.family": labels.fonts}):
        figure = _figure(comparison, score, labels)
        figure.savefig(image, format="png", dpi=130, metadata={"Software": PNG_SOFTWARE})
    return image.getvalue()


def mean_curve(runs: Sequence[Run], axis: str) -> tuple[np.ndarray, ...]:
    """x, mean, low and high against `axis` (steps or seconds), as far as every run has come."""
    xs = [getattr(run.curve, axis) for run in runs]
    end = min(x[-1] for x in xs)
    shared = np.linspace(min(max(x[0] for x in xs), end), end, _POINTS)
    curves = np.column_stack(
        [np.interp(shared, x, run.curve.returns) for x, run in zip(xs, runs, strict=True)]
    )
    return shared, curves.mean(axis=1), *statistics.mean_band(curves)


def _figure(comparison: Comparison, score: str, labels: Labels) -> Figure:
    looks = itertools.cycle(itertools.product(_DASHES, _COLOURS))
    styles: dict[str, dict] = {
        variant: {"linestyle": dash, "color": colour}
        for variant, (dash, colour) in zip(comparison.variants, looks, strict=False)
    }
    names = {variant: labels.wrapped(variant, _NAME_COLUMNS) for variant in styles}
    titles = {env: labels.wrapped(env, _TITLE_COLUMNS) for env in comparison.groups}
    name_height = _height(names.values())
    widest = max(terminal.width(line) for name in names.values() for line in name.split("\n"))
    columns = _LEGEND_COLUMNS if widest <= _NAME_COLUMNS // 2 else 3
    row_height = max(2.8, (name_height + 0.1) * len(names) + 0.6) + _height(titles.values())
    legend_height = (name_height + 0.07) * math.ceil(len(names) / columns) + 0.2
    height = row_height * len(titles) + legend_height
    figure = Figure(figsize=(12 + 0.07 * widest, height), layout="constrained")
    grid = figure.subplots(len(comparison.groups), 3, squeeze=False, width_ratios=[3, 3, 2])
    weight = "bold" if len(labels.fonts) == 1 else "normal"  # Other fonts may have no bold.
    for (env, groups), (by_steps, by_time, finals) in zip(
        comparison.groups.items(), grid, strict=True
    ):
        by_time.sharey(by_steps)
        for variant, runs in groups.items():
            _draw_curve(by_steps, runs, "steps", styles[variant])
            _draw_curve(by_time, runs, "seconds", styles[variant])
        _draw_scores(finals, comparison, env, styles, names)
        by_steps.set_title(titles[env], loc="left", fontweight=weight)
        by_steps.set(xlabel="Environment steps", ylabel=f"Return, last {WINDOW} episodes")
        by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
        by_time.set_xlabel("Wall time (s)")
        finals.set_xlabel(f"Final {score} score")
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = figure.legend(
        handles, ["?"] * len(styles), loc="outside upper left", ncols=columns, frameon=False
    )
    for text, variant in zip(legend.get_texts(), styles, strict=True):
        text.set_text(names[variant])  # As a label, a name like _old would be hidden.
    return figure


def _draw_curve(axes: Axes, runs: Sequence[Run], axis: str, style: dict) -> None:
    x, mean, low, high = mean_curve(runs, axis)
    axes.plot(x, mean, marker="o" if x[0] == x[-1] else "", **style)
    axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)
    for run in runs:  # Past the end of the shortest run, the others go on alone.
        own = getattr(run.curve, axis)
        if own[-1] > _NOTICEABLY_LONGER * x[-1]:
            rest = np.linspace(max(x[-1], own[0]), own[-1], _POINTS)
            returns = np.interp(rest, own, run.curve.returns)
            axes.plot(rest, returns, linewidth=0.6, alpha=0.5, **style)


def _draw_scores(
    axes: Axes, comparison: Comparison, env: str, styles: dict[str, dict], names: dict[str, str]
) -> None:
    variants = comparison.scores[env]
    for row, (variant, scores) in enumerate(variants.items()):
        mean, colour = comparison.means[env, variant], styles[variant]["color"]
        axes.plot([mean.low, mean.high], [row, row], color=colour, linewidth=2)
        axes.plot(mean.value, row, "D", color=colour)
        axes.plot(scores, np.full(len(scores), row + 0.2), ".", color=colour, alpha=0.6)
    axes.set_yticks(range(len(variants)), [names[variant] for variant in variants])
    axes.set_ylim(len(variants) - 0.4, -0.5)
    axes.locator_params(axis="x", nbins=4)


def _height(texts: Iterable[str]) -> float:
    """Of the tallest text, in inches."""
    return _LINE_INCHES * max(text.count("\n") + 1 for text in texts)
