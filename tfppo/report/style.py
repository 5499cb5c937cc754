"""What all figures share: colours for colour-blind readers, fonts, wrapped names and formats."""

import io
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfppo.report.statistics import mean

#: Okabe and Ito's palette, without its yellow, which is too faint on white.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333"]
#: Matplotlib's own, and then the installed fonts that are known to have many more scripts.
_FONTS = {"DejaVu Sans": font_manager.findfont("DejaVu Sans")} | {
    font.name: font.fname
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name)
    if re.search("Sans CJK|YaHei$|Malgun|Unicode MS|WenQuanYi|Sans Fallback", font.name)
}
_SETTINGS = {
    "font.family": list(_FONTS),
    "savefig.dpi": 130,
    "text.parse_math": False,  # Names are text, dollar signs and all.
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "tfppo",  # With no date, the same runs give the same file.
}
_NO_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def wrapped(name: str, letters: int) -> str:
    """In lines of so many letters. One that no font has is spelled out, as in \\u57fa."""
    fonts = list(map(font_manager.get_font, _FONTS.values()))
    name = "".join(
        letter if any(x.get_char_index(ord(letter)) for x in fonts) else ascii(letter)[1:-1]
        for letter in name[:255]
    )
    wide = any(letter >= "\u2e80" for letter in name)  # Chinese takes twice the room.
    return textwrap.fill(name, letters // 2 if wide else letters)


def render(
    draw: Callable[[], Figure], suffix: str = "png", settings: Mapping[str, float] = {}
) -> bytes:
    """The file of a figure, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _SETTINGS, dict(settings)]), io.BytesIO() as file:
        draw().savefig(file, format=suffix, metadata=_NO_DATE.get(suffix))
        return file.getvalue()


def draw_scores(axes: Axes, rows: Sequence[tuple[str, str, np.ndarray]]) -> None:
    """For each name, colour and scores: every score, and their mean with its interval."""
    for row, (_, colour, scores) in enumerate(rows):
        value, low, high = mean(scores)
        axes.plot([low, high], [row, row], color=colour, linewidth=2)
        axes.plot(value, row, "D", color=colour)
        axes.plot(scores, np.full(len(scores), row + 0.2), ".", color=colour, alpha=0.6)
    axes.set_yticks(range(len(rows)), [name for name, _, _ in rows])
    axes.set_ylim(len(rows) - 0.4, -0.5)
    axes.locator_params(axis="x", nbins=4)
