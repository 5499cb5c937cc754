"""Makes names and numbers fit to show: on a terminal, in CSV, in Markdown and in LaTeX."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

_LATEX = {letter: f"\\{letter}" for letter in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    "[": "{[}",  # At the start of a row, these two would be read as a part of the \\ before it.
    "*": "{*}",
}


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot command a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def numbers(values: Sequence[float], decimals: int | None = None) -> list[str]:
    """With equally many decimals: by default, enough for four figures of the largest."""
    if decimals is None:
        largest = max((abs(value) for value in values if math.isfinite(value)), default=0) or 1
        decimals = min(max(3 - math.floor(math.log10(largest)), 0), 8)
    return ["never" if math.isinf(value) else f"{value:.{decimals}f}" for value in values]


def with_interval(estimate: Sequence[float], decimals: int | None = None) -> list[str]:
    """Two cells, from a value and its bounds."""
    value, low, high = numbers(estimate, decimals)
    return [value, "none" if low == "nan" else f"{low} to {high}"]


def to_csv(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: str | float | None) -> str:
        if isinstance(value, str):
            formula = re.match(r"\s*[=+@-]", value) and not re.fullmatch(r"-[\d.e-]+", value)
            return f"'{value}" if formula else value
        return "" if value is None or math.isnan(value) else f"{value:.10g}"

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in (header, *rows))
    return text.getvalue().encode(errors="backslashreplace")


def markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def latex(text: str) -> str:
    escaped = "".join(_LATEX.get(letter, letter) for letter in text)
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Two in a row would make one other sign.
