"""The names in the figure: whole, wrapped into lines, and in a font that has their characters."""

import contextlib
import re
from collections.abc import Iterable, Sequence

from matplotlib import font_manager

from tfppo.compare import terminal

_DEFAULT_FONT = "DejaVu Sans"  # It comes with Matplotlib.
_LONGEST_NAME = 255


class Labels:
    """A name that no installed font can draw gets a number, which `warnings` explains."""

    def __init__(
        self, envs: Sequence[str], variants: Sequence[str], metric: str | None = None
    ) -> None:
        metrics = [metric] if metric else []
        self.fonts, missing = _fonts_for([*envs, *variants, *metrics])
        #: Other fonts than the default one may have no bold.
        self.title_weight = "bold" if len(self.fonts) == 1 else "normal"
        self._numbered = {
            name: f"{kind} {number}"
            for kind, names in [("environment", envs), ("variant", variants), ("metric", metrics)]
            for number, name in enumerate(names, start=1)
            if missing.intersection(name)
        }

    def wrapped(self, name: str, columns: int) -> str:
        """Breaks lines after punctuation where there is some, and otherwise where they are full."""
        name = self._numbered.get(name, name)
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME // 2]}…{name[-(_LONGEST_NAME // 2) :]}"
        lines = [""]
        for word in re.split(r"(?<=[ _,/:+-])", name):
            for piece in [word] if terminal.width(word) <= columns else word:
                if terminal.width(lines[-1] + piece) > columns:
                    lines.append("")
                lines[-1] += piece
        return "\n".join(lines)

    def warnings(self) -> list[str]:
        if not self._numbered:
            return []
        key = ", ".join(f"{label} is {name}" for name, label in self._numbered.items())
        return [
            f"In the figure, {key}. To see such names there, install a font that has their "
            "characters, such as Noto Sans CJK."
        ]


def _fonts_for(names: Iterable[str]) -> tuple[list[str], set[str]]:
    """The font families that draw `names`, and the characters that none of them has."""
    families = [_DEFAULT_FONT]
    missing = _lacking(font_manager.findfont(_DEFAULT_FONT), set("".join(names)))
    for path in sorted(font_manager.findSystemFonts(), key=_plain_first) if missing else []:
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # Damaged, or only bitmaps.
            if (rest := _lacking(path, missing)) != missing:
                font_manager.fontManager.addfont(path)  # Matplotlib's own list may be older.
                families.append(font_manager.get_font(path).family_name)
                missing = rest
        if not missing:
            break
    return families, missing


def _lacking(path: str, letters: set[str]) -> set[str]:
    font = font_manager.get_font(path)
    if "lastresort" in font.family_name.replace(" ", "").lower():  # It draws a box for everything.
        return letters
    return {letter for letter in letters if not font.get_char_index(ord(letter))}


def _plain_first(path: str) -> tuple[bool, str]:
    return bool(re.search("serif|bold|italic|light|thin|black", path, re.IGNORECASE)), path
