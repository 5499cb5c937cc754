"""CSV logs: writing rows, and reading them back after a spreadsheet has saved them its own way."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfppo.errors import UsageError, brief
from tfppo.storage.text import read_text

LARGEST_LOG = 2**30
#: The header is among this many lines.
_PREAMBLE = 20


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


def read_table(path: Path, column: str) -> Table | None:
    """The table under the first header that has `column`, with decimal points. None without one."""
    lines = read_text(path, LARGEST_LOG).split("\n")
    try:
        for start, line in enumerate(lines[:_PREAMBLE]):
            for delimiter in ",;\t":
                header = [
                    cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])
                ]
                if column in header:
                    rows = csv.reader(lines[start + 1 :], delimiter=delimiter)
                    return Table(header, [list(map(_plain, row)) for row in rows if any(row)])
    except csv.Error as error:
        raise UsageError(f"Cannot read {path}: {brief(error)}.") from None
    return None


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def heading(name: str) -> str:
    """A user's name as a column heading: on one line, and not a spreadsheet's formula."""
    name = " ".join(name.splitlines())
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t")) else name


def _plain(cell: str) -> str:
    return (
        cell.replace(",", ".")
        if "," in cell and re.fullmatch(r"-?\d+,\d+([eE][-+]?\d+)?", cell)
        else cell
    )
