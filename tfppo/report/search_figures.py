"""The figures of a search."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from tfppo.report.search import SearchResults, Trial
from tfppo.report.style import COLOURS, Style, draw_scores


def pngs(results: SearchResults, importances: Mapping[str, float]) -> tuple[bytes, bytes]:
    """The figure of the history, and that of the settings."""
    style = Style([results.metric, *(x for each in results.space.values() for x in each.choices)])
    history = style.render(lambda: _history(results))
    return history, style.render(lambda: _by_setting(results, importances, style))


def _history(results: SearchResults) -> Figure:
    """The trials in their order, their learning curves, and the finalists on fresh seeds."""
    figure, trials = Figure((12, 3.8)), results.trials
    order, curves, finals = figure.subplots(1, 3, width_ratios=(4, 4, 3))
    _scatter(order, results, [(trial.number, trial) for trial in trials])
    scores = [np.nan if trial.score is None else trial.score for trial in trials]
    best_so_far = (np.fmin if results.lower_is_better else np.fmax).accumulate(scores)
    order.step([x.number for x in trials], best_so_far, where="post", color=COLOURS[0], lw=1)
    order.xaxis.set_major_locator(MaxNLocator(integer=True))
    order.set(title="History", xlabel="trial")
    for trial in trials:
        kind, colour, _ = _look(results, trial)
        width, layer = (2, 3) if kind in ("best", "preset") else (0.8, 2)
        steps = [fraction * trial.steps for fraction in trial.curve]
        curves.plot(steps, list(trial.curve.values()), color=colour, lw=width, zorder=layer)
    curves.xaxis.set_major_formatter(EngFormatter(sep=""))
    curves.set(title="Learning curves", xlabel="steps", ylabel=results.metric)
    rows = [
        (each.trial.name, _look(results, each.trial)[1], np.array(results.scores(each)))
        for each in results.ranking
    ]
    draw_scores(finals, rows)
    finals.set(title="On fresh seeds", xlabel=results.score_name)
    legend = dict(zip(*reversed(order.get_legend_handles_labels()), strict=True))
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=5)
    return figure


def _by_setting(results: SearchResults, importances: Mapping[str, float], style: Style) -> Figure:
    """Each trial's score against each setting, the most important first."""
    rows = math.ceil(len(results.space) / 4)
    figure, columns = Figure((12, 2.6 * rows)), max(2, math.ceil(len(results.space) / rows))
    for index, name in enumerate(importances or results.space, start=1):
        axes, dimension = figure.add_subplot(rows, columns, index, xlabel=name), results.space[name]
        drawn = [(trial.draws[name], trial) for trial in results.trials if name in trial.draws]
        if choices := dimension.choices:
            _scatter(axes, results, [(choices.index(str(x)), t) for x, t in drawn if x in choices])
            labels = [style.wrapped(x or "none", max(8, 40 // len(choices))) for x in choices]
            axes.set(xticks=range(len(labels)), xticklabels=labels, xlim=(-0.5, len(labels) - 0.5))
            continue
        _scatter(axes, results, [(float(x), trial) for x, trial in drawn])
        if dimension.log and drawn:
            axes.set_xscale("log")
            steps = (1,) if dimension.high > 100 * dimension.low else (1, 3)
            axes.xaxis.set_major_locator(LogLocator(subs=steps))
            axes.xaxis.set_major_formatter("{x:g}")  # The usual one writes formulas.
            axes.xaxis.set_minor_formatter(NullFormatter())
    return figure


def _scatter(axes: Axes, results: SearchResults, points: list[tuple[float, Trial]]) -> None:
    """A pruned trial stands at its last value, and one that went wrong on the bottom edge."""
    for x, trial in points:
        kind, colour, marker = _look(results, trial)
        y, frame = trial.value, axes.transData
        if y is None:
            y, frame = 0.03, axes.get_xaxis_transform()
        size = 10 if kind == "best" else 5
        axes.plot(x, y, marker, color=colour, ms=size, label=kind, transform=frame)
    axes.set_ylabel(results.score_name)


def _look(results: SearchResults, trial: Trial) -> tuple[str, str, str]:
    """What kind of trial it is, with that kind's colour and marker."""
    if trial.number == 0:
        return "preset", "black", "s"
    if trial.number == results.best.trial.number:
        return "best", COLOURS[1], "*"
    if trial.score is not None:
        return "finished", COLOURS[0], "o"
    if trial.ending == "pruned":
        return "pruned, at its last value", "0.6", "v"
    return "diverged or failed", "0.6", "x"
