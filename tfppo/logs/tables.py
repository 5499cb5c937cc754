"""Writes CSV logs, and reads them as they were written or as a spreadsheet saved them."""

import csv
import dataclasses
import functools
import io
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tfppo.errors import UsageError, brief
from tfppo.storage.text import read_text

LARGEST_LOG = 2**30
_LINES_ABOVE_HEADER = 20
_MOST_COLUMNS, _MOST_CELLS = 10_000, 100_000_000

_NUMBER = r"[-+]?(?=\D?\d)(\d*|[1-9]\d?\d?([{group}'’\s]\d\d\d)+)([{mark}]\d*)?([eE][-+]?\d+)?"
#: What a number looks like with each decimal mark. The other mark then separates thousands.
_NOTATIONS = {
    mark: re.compile(_NUMBER.format(mark=mark, group=group)) for mark, group in (".,", ",.")
}


@dataclasses.dataclass
class Table:
    """A file's `rows` of text, each as long as `columns`, and the number of each one's line."""

    path: Path
    preamble: str
    columns: list[str]
    rows: list[list[str]]
    lines: list[int]
    #: The last row has no line end, so a run may still have been writing it.
    ends_mid_line: bool = False

    def find(self, names: str | Sequence[str]) -> int:
        """The first column that has one of the names, or -1. Capitals count only between two."""
        lowered = [name.lower() for name in self.columns]
        for name in [names] if isinstance(names, str) else names:
            if name.lower() in lowered:
                is_exact = name in self.columns
                return self.columns.index(name) if is_exact else lowered.index(name.lower())
        return -1

    def cells_besides(self, columns: Iterable[str]) -> list[dict[str, str]]:
        """For each row, what it has under any other heading. A second of one name is numbered."""
        known = set(map(self.find, columns))
        names = [x if self.find(x) == i else f"{x}.{i}" for i, x in enumerate(self.columns)]
        others = [(i, name) for i, name in enumerate(names) if self.columns[i] and i not in known]
        return [{name: row[i] for i, name in others if row[i]} for row in self.rows]

    def numbers(self, index: int) -> np.ndarray:
        """A column, with NaN where it is empty. Refuses text, and what could be two numbers."""
        cells = self.plain(index)
        try:
            return np.array(cells, float)
        except ValueError:
            pairs = zip(cells, self.lines, strict=True)
            return np.array([self._number(cell, line) for cell, line in pairs])

    def plain(self, index: int) -> list[str]:
        """A column's cells, with a decimal point and no thousands separator in each number."""
        cells = [row[index] for row in self.rows]
        if not self._has_commas and not re.search(r"[−'’\s]|\.\d+\.", "|".join(cells)):
            return cells
        return [self._plain(cell, line) for cell, line in zip(cells, self.lines, strict=True)]

    @functools.cached_property
    def _has_commas(self) -> bool:
        return "," in "".join(map("".join, self.rows))

    @functools.cached_property
    def _marks(self) -> set[str]:
        """The decimal marks of the cells that can be read in only one way."""
        readings = map(_readings, itertools.chain.from_iterable(self.rows))
        return {mark for each in readings if len(each) == 1 for mark in each}

    def _plain(self, cell: str, line: int) -> str:
        readings = _readings(cell)
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), cell)
        if len(self._marks) == 1:
            return readings[min(self._marks)]
        if not self._marks and "," not in cell:
            return readings["."]
        raise UsageError(
            f"{self.path}, line {line}: {cell!r} may have a thousands separator. "
            "Save the numbers without one."
        )

    def _number(self, cell: str, line: int) -> float:
        try:
            return float(cell.strip() or math.nan)
        except ValueError:
            raise UsageError(
                f"{self.path}, line {line}: {cell[:40]!r} is not a plain number. "
                "Correct or remove that line."
            ) from None


def read_table(path: Path, *columns: Sequence[str], with_rows: bool = True) -> Table | None:
    """The table under the first line that has these `columns`, each a name or several, if any.

    Blank rows, comments, a row of units and a last row that is visibly cut short are left out.
    """
    lines = read_text(path, LARGEST_LOG).split("\n")
    for start, delimiter in itertools.product(range(_LINES_ABOVE_HEADER), ",;\t|"):
        reader = csv.reader(lines[start : start + 1], delimiter=delimiter, skipinitialspace=True)
        try:
            header = [cell.strip() for cell in next(reader, [])]
        except csv.Error:
            continue
        table = Table(path, "\n".join(lines[:start]), header, [], [])
        if min(map(table.find, columns)) >= 0:
            _read_rows(table, lines if with_rows else [], start + 1, delimiter)
            return table
    return None


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def heading(name: str) -> str:
    """A user's name as a column heading: on one line, and not a spreadsheet's formula."""
    name = " ".join(name.splitlines())
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t")) else name


def _read_rows(table: Table, lines: list[str], start: int, delimiter: str) -> None:
    width = len(table.columns)
    if width > _MOST_COLUMNS or width * len(lines) > _MOST_CELLS:
        raise UsageError(
            f"{table.path} exceeds the limit of {_MOST_COLUMNS:,} columns or {_MOST_CELLS:,} cells."
        )
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            line = start + reader.line_num
            if not (row and row[0][-1:].isdigit()) and _is_remark(row, table):
                continue
            if line == len(lines):
                if len(row) < width or _is_cut_short(row[width - 1], table):
                    return
                table.ends_mid_line = True
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise UsageError(
                        f"{table.path}, line {line} has more cells than the header. If its numbers "
                        "have decimal commas, save it with semicolons between the cells."
                    )
                row = row[:width] + [""] * (width - len(row))
            table.rows.append(row)
            table.lines.append(line)
    except csv.Error as error:
        raise UsageError(f"Cannot read {table.path}: {brief(error)}.") from None


def _is_remark(row: list[str], table: Table) -> bool:
    """Whether a row is blank, a comment, the header again or, right under that, the units."""
    if not "".join(row).strip() or row == table.columns:
        return True
    return (row[0].startswith("#") or not table.rows) and not any(map(_readings, row))


def _is_cut_short(last_cell: str, table: Table) -> bool:
    """Whether a cell stops before or within a number. Some columns are often empty."""
    is_expected = bool(last_cell) or all(row[-1] for row in table.rows)
    return is_expected and bool(re.fullmatch(r"-?([\d.]+e[-+]?)?", last_cell))


def _readings(cell: str) -> dict[str, str]:
    """The number in a cell as Python writes it, by each decimal mark that it could have."""
    cell = cell.strip().replace("−", "-")
    return {
        mark: re.sub(rf"[^-+\deE{mark}]", "", cell).replace(mark, ".")
        for mark, notation in _NOTATIONS.items()
        if notation.fullmatch(cell)
    }
