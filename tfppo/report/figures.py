"""The figures of a comparison: an overview for the screen, and single ones at a paper's size."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tfppo.report import style
from tfppo.report.comparison import Band, Comparison
from tfppo.report.style import COLOURS, draw_scores, wrapped

_IN_PRINT = {
    **dict.fromkeys(["font.size", "axes.titlesize"], 8),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 7),
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "savefig.dpi": 220,
}
#: The inches that a letter and a line of 7 point text take at most.
_LETTER, _LINE = 0.07, 0.135


class Figures:
    """Variants differ in their dashes as well as their colours, for print in grey."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._options = comparison, comparison.options
        self._quantity = self._options.metric or "Return"
        self.looks: dict[str, dict[str, Any]] = {
            variant: {"color": COLOURS[i % 7], "linestyle": ("-", "--", "-.", ":")[i % 4]}
            for i, variant in enumerate(comparison.variants)
        }

    def overview(self) -> bytes:
        """For each environment: the curves against steps and against time, and the scores."""
        return style.render(self._overview)

    def for_print(self, name: str, suffix: str, width: float) -> bytes:
        """`curves`, `aggregates`, `profiles` or `efficiency`, that many inches wide."""
        return style.render(lambda: getattr(self, f"_{name}")(width), suffix, _IN_PRINT)

    def _overview(self) -> Figure:
        comparison = self._comparison
        names = {variant: wrapped(variant, 28) for variant in self.looks}
        titles = {env: wrapped(env, 44) for env in comparison.envs}
        row = max(2.8, (0.18 * _lines(names.values()) + 0.1) * len(names) + 0.6)
        figure = self._with_legend(13, len(titles) * (row + 0.18 * _lines(titles.values())), 1.4)
        grid = figure.subplots(len(titles), 3, squeeze=False, width_ratios=[3, 3, 2])
        for env, (by_steps, by_time, finals) in zip(titles, grid, strict=True):
            by_time.sharey(by_steps)
            self._draw_curves(by_steps, env, "steps", single_runs=True)
            self._draw_curves(by_time, env, "seconds", single_runs=True)
            by_steps.set_title(titles[env], loc="left")
            by_steps.set_ylabel(wrapped(self._quantity, 28))
            scores = {name: comparison.scores[env, name] for name in comparison.runs_of(env)}
            draw_scores(finals, [(names[x], self.looks[x]["color"], scores[x]) for x in scores])
            finals.set_xlabel("Score")
        return figure

    def _curves(self, width: float) -> Figure:
        envs = self._comparison.envs
        rows = math.ceil(len(envs) / int(width / 1.55))
        columns = math.ceil(len(envs) / rows)
        titles = [wrapped(env, int((width / columns - 0.45) / 0.076)) for env in envs]
        height = _panel_height(width / columns)
        figure = self._with_legend(width, rows * (height + _LINE * _lines(titles)))
        for index, env in enumerate(envs):
            axes = figure.add_subplot(rows, columns, index + 1, title=titles[index])
            self._draw_curves(axes, env, self._options.axis)
            axes.locator_params(nbins=4)
            if index % columns == 0:
                axes.set_ylabel(wrapped(self._quantity, int(height / _LETTER) - 4))
        return figure

    def _aggregates(self, width: float) -> Figure:
        names = [wrapped(name, int(0.3 * width / _LETTER)) for name in self.looks]
        columns = 4 if width >= 5 else 2 if width >= 2.75 else 1
        height = 4 // columns * (0.45 + len(names) * (_LINE * _lines(names) + 0.05)) + 0.2
        figure = Figure((width, height))
        panels = figure.subplots(4 // columns, columns, sharey=True).flat
        colours = [look["color"] for look in self.looks.values()]
        aggregates = self._comparison.aggregates.items()
        for axes, (title, estimates) in zip(panels, aggregates, strict=True):
            value, low, high = np.transpose(list(estimates.values()))
            axes.hlines(range(len(names)), low, high, colours, linewidth=6, alpha=0.75)
            axes.plot(value, range(len(names)), "|", color="black", markersize=7)
            axes.set_yticks(range(len(names)), names)
            axes.set(title=title, ylim=(len(names) - 0.5, -0.5))
            axes.locator_params(axis="x", nbins=3)
        figure.supxlabel("Normalised score", fontsize="medium")
        return figure

    def _profiles(self, width: float) -> Figure:
        figure = self._with_legend(width, _panel_height(width))
        axes = figure.add_subplot(xlabel="Normalised score τ", ylabel="Share of runs above τ")
        self._draw_bands(axes, self._comparison.profiles)
        return figure

    def _efficiency(self, width: float) -> Figure:
        figure = self._with_legend(width, _panel_height(width))
        axes = figure.add_subplot(ylabel="Normalised IQM")
        self._draw_bands(axes, self._comparison.efficiency, self._options.axis)
        return figure

    def _draw_curves(self, axes: Axes, env: str, axis: str, single_runs: bool = False) -> None:
        comparison, variants = self._comparison, self._comparison.runs_of(env)
        self._draw_bands(axes, {x: comparison.mean_curve(env, x, axis) for x in variants}, axis)
        for variant in variants if single_runs else ():
            for curve in comparison.curves(env, variant):
                x = np.linspace(curve.along(axis)[0], curve.along(axis)[-1], 200)
                axes.plot(x, curve.at(axis, x), self.looks[variant]["color"], lw=0.5, alpha=0.35)
        if (threshold := self._options.threshold_for(env)) is not None:
            axes.axhline(threshold, color="0.5", linewidth=0.6)

    def _draw_bands(self, axes: Axes, bands: Mapping[str, Band], axis: str | None = None) -> None:
        for variant, (x, value, low, high) in bands.items():
            look = self.looks[variant]
            axes.plot(x, value, marker="o" if x[0] == x[-1] else "", zorder=3, **look)
            axes.fill_between(x, low, high, color=look["color"], alpha=0.18, linewidth=0)
        if axis:
            axes.set_xlabel("Environment steps" if axis == "steps" else "Wall time (s)")
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    def _with_legend(self, width: float, height: float, text_size: float = 1) -> Figure:
        """An empty figure with that much room below the variants' names."""
        room, handle = width / text_size, 0.45
        names = [wrapped(name, int((room - handle) / _LETTER)) for name in self.looks]
        longest = max(len(line) for name in names for line in name.split("\n"))
        columns = max(1, int(room / (longest * _LETTER + handle)))
        rows = math.ceil(len(names) / columns)
        figure = Figure((width, height + text_size * rows * (_LINE * _lines(names) + 0.03) + 0.1))
        handles = [Line2D([], [], **look) for look in self.looks.values()]
        legend = figure.legend(handles, ["?"] * len(names), loc="outside upper left", ncols=columns)
        for label, name in zip(legend.get_texts(), names, strict=True):
            label.set_text(name)  # Given as a label, a name like _old would be hidden.
        return figure


def _panel_height(width: float) -> float:
    return min(0.45 * width + 0.55, 2.4)


def _lines(texts: Iterable[str]) -> int:
    """Of the tallest text."""
    return max(text.count("\n") + 1 for text in texts)
