"""What all figures share: colours for colour-blind readers, fonts, wrapped names and formats."""

import contextlib
import io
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
_SETTINGS = {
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


class Style:
    """Finds fonts for the `names`. One that none can draw gets a number, and a warning the key."""

    def __init__(self, names: Sequence[str]) -> None:
        self.fonts = ["DejaVu Sans"]  # It comes with Matplotlib.
        missing = _lacking(font_manager.findfont(self.fonts[0]), set("".join(names)))
        for path in sorted(font_manager.findSystemFonts()) if missing else []:
            with contextlib.suppress(OSError, RuntimeError, ValueError):  # Damaged, or bitmaps.
                if missing and (rest := _lacking(path, missing)) != missing:
                    font_manager.fontManager.addfont(path)
                    self.fonts.append(font_manager.get_font(path).family_name)
                    missing = rest
        unknown = [name for name in dict.fromkeys(names) if missing.intersection(name)]
        self._numbered = {name: f"name {number}" for number, name in enumerate(unknown, start=1)}
        self.warnings = [
            f"In the figures, {label} is {name}. Install a font for it, such as Noto Sans CJK."
            for name, label in self._numbered.items()
        ]

    def wrapped(self, name: str, letters: int) -> str:
        name = self._numbered.get(name, name)
        wide = any(letter >= "\u2e80" for letter in name)  # Chinese takes twice the room.
        return textwrap.fill(name[:255], letters // 2 if wide else letters)

    def render(
        self, draw: Callable[[], Figure], suffix: str = "png", settings: Mapping[str, float] = {}
    ) -> bytes:
        """The file of a figure, whatever the user's matplotlibrc says."""
        own = {"savefig.dpi": 130, **_SETTINGS, **settings, "font.family": self.fonts}
        with matplotlib.style.context(["default", own]), io.BytesIO() as file:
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


def _lacking(path: str, letters: set[str]) -> set[str]:
    font = font_manager.get_font(path)
    if "lastresort" in font.family_name.replace(" ", "").lower():  # It draws a box for everything.
        return letters
    return {letter for letter in letters if not font.get_char_index(ord(letter))}
