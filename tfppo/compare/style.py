"""What all figures share: a palette for colour-blind readers, bands, legends and file formats."""

import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Literal, TypeAlias

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tfppo.compare import stamps
from tfppo.compare.curves import Band
from tfppo.compare.labels import Labels

#: Okabe and Ito's palette, without its yellow, which is too faint on white.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"]
_Dashes: TypeAlias = Literal["-", "--", "-.", ":"]
_DASHES: tuple[_Dashes, ...] = ("-", "--", "-.", ":")
_AXIS_LABELS = {"steps": "Environment steps", "seconds": "Wall time (s)"}
_SETTINGS = {
    "text.parse_math": False,  # Names are text, dollar signs and all.
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "lines.linewidth": 1.8,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": stamps.SOFTWARE,  # The same runs give the same file.
}
_METADATA: dict[str, dict[str, str | None]] = {
    "png": {"Software": stamps.SOFTWARE},
    "pdf": {"Creator": stamps.SOFTWARE, "CreationDate": None},
    "svg": {"Creator": stamps.SOFTWARE, "Date": None},
}

#: A variant's colour and dashes.
Look: TypeAlias = tuple[str, _Dashes]


def applied(
    labels: Labels, changes: Mapping[str, object] | None = None
) -> AbstractContextManager[None]:
    """Inside, Matplotlib draws in the report's style, whatever the user's matplotlibrc says."""
    own = {**_SETTINGS, **(changes or {}), "font.family": labels.fonts}
    return matplotlib.style.context(["default", own])


def looks(variants: Iterable[str]) -> dict[str, Look]:
    """Neighbours differ in their dashes too, for print in grey. No two of 28 are alike."""
    return {
        variant: (COLOURS[i % len(COLOURS)], _DASHES[i % len(_DASHES)])
        for i, variant in enumerate(variants)
    }


def draw_band(axes: Axes, band: Band, look: Look, stepped: bool = False) -> None:
    colour, dashes = look
    marker = "o" if band.x[0] == band.x[-1] else ""
    drawstyle = "steps-post" if stepped else "default"
    axes.plot(band.x, band.value, color=colour, ls=dashes, marker=marker, drawstyle=drawstyle)
    axes.fill_between(
        band.x,
        band.low,
        band.high,
        color=colour,
        alpha=0.18,
        lw=0,
        step="post" if stepped else None,
    )


def label_x(axes: Axes, axis: str) -> None:
    axes.set_xlabel(_AXIS_LABELS[axis])
    if axis == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def add_legend(figure: Figure, lines: Iterable[Look], names: Sequence[str], columns: int) -> None:
    handles = [Line2D([], [], color=colour, linestyle=dashes) for colour, dashes in lines]
    legend = figure.legend(
        handles, ["?"] * len(names), loc="outside upper left", ncols=columns, frameon=False
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # As a label, a name like _old would be hidden.


def lines_in(texts: Iterable[str]) -> int:
    """Of the tallest text."""
    return max(text.count("\n") + 1 for text in texts)


def encoded(figure: Figure, format: str, dpi: int = 130) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=format, dpi=dpi, metadata=_METADATA[format])
    return file.getvalue()
