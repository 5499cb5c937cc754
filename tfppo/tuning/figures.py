"""The figures of a search's page, as PNG."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from tfppo.compare import style
from tfppo.compare.labels import Labels
from tfppo.tuning.results import Results, TrialResult
from tfppo.tuning.search import PRESET
from tfppo.tuning.sections import score_name
from tfppo.tuning.space import Choice, Dimension
from tfppo.tuning.worker import POINTS

_FINISHED, _BEST = style.COLOURS[:2]
_PRESET, _PRUNED = "#000000", "#999999"
_WIDTH, _COLUMNS = 12, 4
_NAME_COLUMNS = 24  # Characters in a line of a value's name.


def pngs(results: Results, importances: Mapping[str, float]) -> tuple[bytes, bytes]:
    """The figure of the history, and that of the settings."""
    choices = [each for each in results.search.space.values() if isinstance(each, Choice)]
    labels = Labels([], [text for each in choices for text in each.values], results.search.metric)
    with style.applied(labels, {"axes.axisbelow": True}):
        history, settings = _history(results), _by_setting(results, importances, labels)
        return style.encoded(history, "png"), style.encoded(settings, "png")


def _history(results: Results) -> Figure:
    """The trials in their order, their learning curves, and the finalists on fresh seeds."""
    figure = Figure((_WIDTH, 3.8), layout="constrained")
    order, curves, finals = figure.subplots(1, 3, width_ratios=(4, 4, 3))
    trials, search = results.trials, results.search

    _scatter(order, results, trials, [trial.number for trial in trials])
    scores = [np.nan if trial.score is None else trial.score for trial in trials]
    best_so_far = (np.fmin if search.lower_is_better else np.fmax).accumulate(scores)
    order.step(range(len(trials)), best_so_far, where="post", color=_FINISHED, lw=1, alpha=0.6)
    order.xaxis.set_major_locator(MaxNLocator(integer=True))
    _label(order, "History", "trial", score_name(search))

    for trial in trials:
        total = search.config(trial.changes).num_timesteps or 0
        kind, colour, _ = _style(results, trial)
        width, layer = (2, 3) if kind in ("best", "preset") else (0.8, 2)
        steps = [index * total / POINTS for index in trial.curve]
        curves.plot(steps, list(trial.curve.values()), color=colour, lw=width, zorder=layer)
    curves.xaxis.set_major_formatter(EngFormatter(sep=""))
    metric = "return" if search.metric == "eprewmean" else search.metric
    _label(curves, "Learning curves", "steps", metric)

    for place, finalist in enumerate(results.ranking):
        colour, (mean, low, high) = _style(results, finalist.trial)[1], finalist.mean
        beside = [place - 0.15] * len(finalist.scores)
        finals.plot(beside, finalist.scores, ".", color=colour, alpha=0.5)
        finals.plot([place, place], [low, high], color=colour)
        finals.plot(place, mean, "o", color=colour)
    names = [each.trial.name.replace(" ", "\n") for each in results.ranking]
    finals.set_xticks(range(len(names)), names)
    finals.set_xlim(-0.6, len(names) - 0.5)
    _label(finals, "On fresh seeds", "", score_name(search))

    handles, labels = order.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=5, frameon=False)
    return figure


def _by_setting(results: Results, importances: Mapping[str, float], labels: Labels) -> Figure:
    """The importances, and each trial's score against each setting."""
    space = results.search.space
    names = sorted(space, key=lambda name: -importances.get(name, 0))
    count = len(names) + bool(importances)
    rows = math.ceil(count / _COLUMNS)
    columns = max(2, math.ceil(count / rows))
    figure = Figure((_WIDTH, 2.6 * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    if importances:
        bars = panels.pop(0)
        bars.barh(names[::-1], [importances[name] for name in names[::-1]], color=_FINISHED)
        _label(bars, "", "importance", "")
    for axes, name in zip(panels, names, strict=True):
        _draw_setting(axes, results, space[name], labels)
    return figure


def _draw_setting(axes: Axes, results: Results, dimension: Dimension, labels: Labels) -> None:
    trials = [trial for trial in results.trials if dimension.name in trial.draws]
    draws = [trial.draws[dimension.name] for trial in trials]
    if isinstance(dimension, Choice):
        _scatter(axes, results, trials, [dimension.values.index(str(draw)) for draw in draws])
        names = [labels.wrapped(value or "none", _NAME_COLUMNS) for value in dimension.values]
        crowded = len(names) * max(map(len, names)) > 32
        slant = {"rotation": 30, "ha": "right"} if crowded else {}
        axes.set_xticks(range(len(names)), names, minor=False, **slant)
        axes.set_xlim(-0.5, len(names) - 0.5)
    else:
        _scatter(axes, results, trials, list(map(float, draws)))
        if dimension.log and draws:
            axes.set_xscale("log")
            steps = (1,) if dimension.high > 100 * dimension.low else (1, 3)
            axes.xaxis.set_major_locator(LogLocator(subs=steps))
            axes.xaxis.set_major_formatter("{x:g}")  # The usual one writes formulas.
            axes.xaxis.set_minor_formatter(NullFormatter())
    _label(axes, "", dimension.name, score_name(results.search))


def _scatter(
    axes: Axes, results: Results, trials: Sequence[TrialResult], places: Sequence[float]
) -> None:
    """A pruned trial stands at its last value, and one that went wrong on the bottom edge."""
    labelled = set()
    for trial, place in zip(trials, places, strict=True):
        kind, colour, marker = _style(results, trial)
        label = "" if kind in labelled else kind
        labelled.add(kind)
        if trial.value is not None:
            height, frame = trial.value, axes.transData
        else:
            height, frame = 0.03, axes.get_xaxis_transform()
        size = 10 if marker == "*" else 5
        axes.plot(place, height, marker, color=colour, ms=size, label=label, transform=frame)


def _style(results: Results, trial: TrialResult) -> tuple[str, str, str]:
    """What kind of trial it is, with that kind's colour and marker."""
    if trial.number == PRESET:
        return "preset", _PRESET, "s"
    if trial.number == results.best.trial.number:
        return "best", _BEST, "*"
    if trial.score is not None:
        return "finished", _FINISHED, "o"
    if trial.ending == "pruned":
        return "pruned, at its last value", _PRUNED, "v"
    return "diverged or failed", _PRUNED, "x"


def _label(axes: Axes, title: str, x: str, y: str) -> None:
    axes.set(title=title, xlabel=x, ylabel=y)
