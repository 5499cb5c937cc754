"""Makes names and numbers fit to show: on a terminal, in CSV and in Markdown."""

import math
import re
from collections.abc import Iterable, Sequence

from tfppo.logs import tables


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot command a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def encodable(text: str, stream: object) -> str:
    """`text` with the characters spelled out that the stream cannot encode."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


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

    return tables.to_csv([list(map(cell, row)) for row in (header, *rows)])


def markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
