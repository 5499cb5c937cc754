"""Figures at the size at which a paper prints them, with 7 and 8 point text."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfppo.compare import style, terminal
from tfppo.compare.aggregates import Aggregates
from tfppo.compare.comparison import Comparison
from tfppo.compare.curves import Band
from tfppo.compare.labels import Labels

_STYLE = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titlepad": 4,
    "axes.linewidth": 0.6,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "legend.fontsize": 7,
    "legend.handlelength": 2.4,
    "legend.columnspacing": 1.2,
    "legend.borderaxespad": 0.1,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "grid.linewidth": 0.5,
}
# All in inches.
_LETTER = 0.068  # A generous mean for 7 point text.
_TITLE_LETTER = 0.076
_LINE = 0.125
_LEGEND_HANDLE = 0.42
_NARROWEST_PANEL = 1.55
_TALLEST_PANEL = 2.4


class Paper:
    """Draws a comparison's figures, each `width` inches wide."""

    def __init__(self, comparison: Comparison, labels: Labels, width: float) -> None:
        self._comparison, self._labels, self._width = comparison, labels, width
        self._looks = style.looks(comparison.variants)
        self._drawings: dict[str, Callable[[], Figure]] = {"curves": self._curves}
        if aggregates := comparison.aggregates:
            self._drawings |= {
                "aggregates": lambda: self._intervals(aggregates),
                "profiles": lambda: self._profiles(aggregates),
                "efficiency": lambda: self._efficiency(aggregates),
            }

    @property
    def names(self) -> list[str]:
        return list(self._drawings)

    def draw(self, name: str, format: str) -> bytes:
        with style.applied(self._labels, _STYLE):
            return style.encoded(self._drawings[name](), format, dpi=220)

    def _curves(self) -> Figure:
        """A panel per environment."""
        comparison, options = self._comparison, self._comparison.options
        envs = list(comparison.groups)
        columns = min(len(envs), max(1, int(self._width / _NARROWEST_PANEL)))
        rows = math.ceil(len(envs) / columns)
        columns = math.ceil(len(envs) / rows)
        letters = int((self._width / columns - 0.45) / _TITLE_LETTER)
        titles = [self._labels.wrapped(env, letters) for env in envs]
        panel_height = self._panel_height(columns)
        figure = self._with_legend(rows * (panel_height + _LINE * style.lines_in(titles)))
        quantity = self._labels.wrapped(options.metric or "Return", int(panel_height / _LETTER) - 4)
        for index, (env, title) in enumerate(zip(envs, titles, strict=True)):
            axes = figure.add_subplot(rows, columns, index + 1)
            variants = comparison.groups[env]
            self._draw(axes, {x: comparison.mean_curve(env, x, options.axis) for x in variants})
            if (threshold := options.threshold_for(env)) is not None:
                axes.axhline(threshold, color="0.5", linewidth=0.6)
            axes.set_title(title, fontweight=self._labels.title_weight)
            axes.locator_params(nbins=5 if self._width / columns > 2.5 else 4)
            style.label_x(axes, options.axis)
            if index + columns < len(envs):  # There is a panel below.
                axes.set_xlabel("")
            if index % columns == 0:
                axes.set_ylabel(quantity)
        return figure

    def _intervals(self, aggregates: Aggregates) -> Figure:
        """A panel per aggregate, with a bar for each variant's interval."""
        letters = int(0.3 * self._width / _LETTER)
        names = [self._labels.wrapped(variant, letters) for variant in self._looks]
        columns = 4 if self._width >= 5 else 2 if self._width >= 2.75 else 1
        rows = len(aggregates.estimates) // columns
        height = rows * (0.45 + len(names) * (_LINE * style.lines_in(names) + 0.05)) + 0.2
        figure = Figure(figsize=(self._width, height), layout="constrained")
        figure.set_layout_engine("constrained", wspace=0.08)
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False).flat
        for axes, (title, estimates) in zip(panels, aggregates.estimates.items(), strict=True):
            for row, (variant, each) in enumerate(estimates.items()):
                colour = self._looks[variant][0]
                bar = [each.low, each.high], [row, row]
                axes.plot(*bar, color=colour, linewidth=6, alpha=0.75, solid_capstyle="butt")
                axes.plot(each.value, row, "|", color="black", markersize=7)
            axes.set_title(title)
            axes.set_yticks(range(len(names)), names)
            axes.set_ylim(len(names) - 0.5, -0.5)
            axes.tick_params(axis="y", length=0)
            axes.grid(visible=False, axis="y")
            axes.locator_params(axis="x", nbins=3)
        figure.supxlabel("Normalised score", fontsize="medium")
        return figure

    def _profiles(self, aggregates: Aggregates) -> Figure:
        figure = self._with_legend(self._panel_height(1))
        axes = figure.add_subplot()
        self._draw(axes, aggregates.profiles, stepped=True)
        axes.set(xlabel="Normalised score τ", ylabel="Share of runs above τ", ylim=(-0.02, 1.02))
        return figure

    def _efficiency(self, aggregates: Aggregates) -> Figure:
        figure = self._with_legend(self._panel_height(1))
        axes = figure.add_subplot()
        self._draw(axes, aggregates.efficiency)
        axes.set_ylabel("Normalised IQM")
        axes.locator_params(nbins=5)
        style.label_x(axes, self._comparison.options.axis)
        return figure

    def _draw(self, axes: Axes, bands: Mapping[str, Band], stepped: bool = False) -> None:
        for variant, band in bands.items():
            style.draw_band(axes, band, self._looks[variant], stepped)

    def _panel_height(self, columns: int) -> float:
        return min(0.45 * self._width / columns + 0.55, _TALLEST_PANEL)

    def _with_legend(self, height: float) -> Figure:
        """An empty figure with that much room below the variants' names."""
        letters = int((self._width - _LEGEND_HANDLE) / _LETTER)
        names = [self._labels.wrapped(variant, letters) for variant in self._looks]
        columns = self._legend_columns(names)
        legend_height = math.ceil(len(names) / columns) * (_LINE * style.lines_in(names) + 0.03)
        figure = Figure(figsize=(self._width, height + legend_height + 0.1), layout="constrained")
        style.add_legend(figure, self._looks.values(), names, columns)
        return figure

    def _legend_columns(self, names: Sequence[str]) -> int:
        """The most that fit. Matplotlib fills them one after another."""
        letters = np.array([max(map(terminal.width, name.split("\n"))) for name in names])
        widths = letters * _LETTER + _LEGEND_HANDLE
        for count in range(len(names), 1, -1):
            if sum(column.max() for column in np.array_split(widths, count)) <= self._width:
                return count
        return 1
