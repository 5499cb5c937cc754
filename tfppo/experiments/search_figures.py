"""The figures of a search."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter

from tfppo.experiments.plan import PRESET, Search
from tfppo.experiments.space import Choice
from tfppo.experiments.study import Trial
from tfppo.report.style import COLOURS, draw_scores, wrapped

_LOOKS = {
    "preset": ("black", "s"),
    "best": (COLOURS[1], "D"),
    "finished": (COLOURS[0], "o"),
    "pruned": ("0.6", "v"),
    "failed": ("0.6", "x"),
}


def history(search: Search, trials: Sequence[Trial], finals: Mapping[int, np.ndarray]) -> Figure:
    """The trials in their order, their curves, and the `finals`, of which the best is first."""
    figure, best = Figure((12, 3.8)), next(iter(finals))
    order, curves, fresh = figure.subplots(1, 3, width_ratios=(4, 4, 3))
    _scatter(order, enumerate(trials), best)
    scores = np.array([trial.score for trial in trials], float)
    best_so_far = search.sign * np.fmax.accumulate(search.sign * scores)
    order.step(range(len(trials)), best_so_far, where="post", color=COLOURS[0], lw=1)
    order.xaxis.set_major_locator(MaxNLocator(integer=True))
    order.set(title="History", xlabel="trial")
    for trial in trials:
        width, layer = (2, 3) if trial.number in (PRESET, best) else (0.8, 2)
        colour = _LOOKS[_kind(trial, best)][0]
        curves.plot(trial.curve.keys(), trial.curve.values(), color=colour, lw=width, zorder=layer)
    curves.xaxis.set_major_formatter(PercentFormatter(1))
    curves.set(title="Learning curves", xlabel="steps", ylabel=wrapped(search.metric, 40))
    finalists = [(trials[number], own) for number, own in finals.items()]
    draw_scores(fresh, [(x.name, _LOOKS[_kind(x, best)][0], own) for x, own in finalists])
    fresh.set(title="On fresh seeds", xlabel="score")
    legend = dict(zip(*reversed(order.get_legend_handles_labels()), strict=True))
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=5)
    return figure


def by_setting(
    search: Search, trials: Sequence[Trial], flags: Sequence[Mapping[str, str]], best: int
) -> Figure:
    """Each trial's score against each setting. A choice is shown as in the trial's `flags`."""
    rows = math.ceil(len(search.space) / 4)
    figure, columns = Figure((12, 2.6 * rows)), max(2, math.ceil(len(search.space) / rows))
    for index, (name, dimension) in enumerate(search.space.items(), start=1):
        axes = figure.add_subplot(rows, columns, index, xlabel=name)
        drawn = [trial for trial in trials if name in trial.draws]
        places = [dimension.to_internal_repr(trial.draws[name]) for trial in drawn]
        _scatter(axes, zip(places, drawn, strict=True), best)
        if isinstance(dimension, Choice):
            letters = max(8, 40 // len(dimension.choices))
            ticks = {x: flags[trial.number][name] for x, trial in zip(places, drawn, strict=True)}
            axes.set_xticks(list(ticks), [wrapped(text, letters) for text in ticks.values()])
            axes.set_xlim(-0.5, len(dimension.choices) - 0.5)
        elif dimension.log and drawn:
            axes.set_xscale("log", subs=[3])
            axes.xaxis.set_major_formatter("{x:g}")  # The usual ones write formulas.
            is_wide = dimension.high > 100 * dimension.low
            axes.xaxis.set_minor_formatter(NullFormatter() if is_wide else "{x:g}")
    return figure


def _scatter(axes: Axes, points: Iterable[tuple[float, Trial]], best: int) -> None:
    """A pruned trial stands at its last value, and one that went wrong on the bottom edge."""
    for x, trial in points:
        y, frame = trial.value, axes.transData
        if y is None:
            y, frame = 0.03, axes.get_xaxis_transform()
        colour, marker = _LOOKS[kind := _kind(trial, best)]
        axes.plot(x, y, marker, color=colour, label=kind, transform=frame)
    axes.set_ylabel("score")


def _kind(trial: Trial, best: int) -> str:
    usual = trial.how if trial.how in _LOOKS else "failed"
    return {best: "best", PRESET: "preset"}.get(trial.number, usual)
