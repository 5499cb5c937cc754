"""Reads columns of numbers from a CSV log, as its writer left it or as a spreadsheet saved it."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfppo.compare.layout import read_text
from tfppo.errors import UsageError

_LINES_ABOVE_HEADER = 20
_DELIMITERS = ",;\t|"
_MOST_COLUMNS = 10_000
_MOST_CELLS = 100_000_000
LARGEST_NUMBER = 1e100  # Its square, and so every statistic, is still finite.


@dataclass(frozen=True)
class Table:
    """`preamble` is above the header. `rows` is indexed by line number, with NaN where empty."""

    preamble: str
    rows: pd.DataFrame


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    width: int
    columns: dict[str, int]  # The position of each wanted one.


def read_table(path: Path, columns: Mapping[str, Sequence[str]], clock: str) -> Table | None:
    """The given columns of a file, or None if it has no header that names them all.

    `columns` maps our name for each to the names that it may have in the file. `clock` is one that
    never decreases, which tells a last line that is still being written from a whole one.
    """
    lines = read_text(path).split("\n", _LINES_ABOVE_HEADER)
    header = _find_header(lines[:_LINES_ABOVE_HEADER], columns)
    if header is None:
        return None
    body, line_end, tail = "\n".join(lines[header.line :]).rpartition("\n")
    if header.width > _MOST_COLUMNS or header.width * body.count("\n") > _MOST_CELLS:
        raise UsageError(
            f"{path} exceeds the limit of {_MOST_COLUMNS:,} columns or {_MOST_CELLS:,} cells."
        )
    has_tail = _looks_whole(tail, header)
    if has_tail:
        body += line_end + tail
    rows = _cells(path, body, header)
    if not all(dtype.kind in "iuf" for dtype in rows.dtypes):
        rows = _numbers(path, _cells(path, body, header, dtype=str), header.delimiter)
    rows = rows.astype(float)
    huge = ((rows.abs() > LARGEST_NUMBER) & (rows.abs() < math.inf)).any(axis="columns")
    if huge.any():
        raise UsageError(
            f"{path}, line {huge.idxmax()} has a number beyond the limit of {LARGEST_NUMBER:g}."
        )
    if has_tail and len(rows) > 1 and rows[clock].iloc[-1] < rows[clock].iloc[-2]:
        rows = rows.iloc[:-1]
    return Table("\n".join(lines[: header.line - 1]), rows)


def column_names(path: Path, columns: Mapping[str, Sequence[str]]) -> list[str]:
    """All names in the header that has the given `columns`. Empty if the file has none such."""
    lines = read_text(path).split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER]
    header = _find_header(lines, columns)
    cells = _split(lines[header.line - 1], header.delimiter) if header else []
    return [name for cell in cells if (name := cell.strip())]


def _find_header(lines: list[str], columns: Mapping[str, Sequence[str]]) -> _Header | None:
    for number, line in enumerate(lines, start=1):
        for delimiter in _DELIMITERS:
            cells = [cell.strip() for cell in _split(line, delimiter)]
            positions = {name: _position(cells, aliases) for name, aliases in columns.items()}
            if min(positions.values()) >= 0:
                return _Header(number, delimiter, len(cells), positions)
    return None


def _position(cells: list[str], aliases: Sequence[str]) -> int:
    """Of the first alias among the cells, or -1. Capitals count only between two such cells."""
    lowered = [cell.lower() for cell in cells]
    for alias in aliases:
        if alias.lower() in lowered:
            return cells.index(alias) if alias in cells else lowered.index(alias.lower())
    return -1


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []


def _looks_whole(line: str, header: _Header) -> bool:
    """Whether a line with no line end has every cell, and no number that stops halfway."""
    cells = _split(line, header.delimiter)
    return len(cells) >= header.width and all(
        re.search(r"\d\s*$", cells[i]) for i in header.columns.values()
    )


def _cells(path: Path, body: str, header: _Header, dtype: type | None = None) -> pd.DataFrame:
    # Empty lines stand in for the header and what is above it. The first is wider than the table,
    # so that surplus cells land in columns of their own, and pandas counts lines as the file does.
    top = header.delimiter * 2 * header.width + "\n" * header.line
    try:
        cells = pd.read_csv(
            io.StringIO(top + body),
            sep=header.delimiter,
            header=None,
            dtype=dtype,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise UsageError(f"{path} is not a table. {str(error).strip()}") from None
    cells.index += 1
    surplus = cells.iloc[:, header.width :].notna().any(axis="columns")
    if surplus.any():
        raise UsageError(
            f"{path}, line {surplus.idxmax()} has more cells than the header. If its numbers have "
            "decimal commas, save it with semicolons between the cells."
        )
    wanted = cells[list(header.columns.values())].set_axis(list(header.columns), axis="columns")
    return wanted.dropna(how="all")


def _numbers(path: Path, cells: pd.DataFrame, delimiter: str) -> pd.DataFrame:
    """Reads decimal commas, and refuses whatever could mean two different numbers."""
    text = cells.fillna("").apply(lambda column: column.str.strip().str.replace("−", "-"))

    def matching(pattern: str) -> pd.DataFrame:
        return text.apply(lambda column: column.str.fullmatch(pattern))

    def refuse(where: pd.DataFrame, problem: str) -> None:
        if where.any(axis=None):
            line = where.any(axis="columns").idxmax()
            value = cells.at[line, where.loc[line].idxmax()]
            raise UsageError(f"{path}, line {line}: {value[:40]!r} {problem}")

    commas, points = matching(r"[-+\d.]*,[-+\d.,eE]*"), matching(r".*\..*")
    grouped = matching(r"-?[1-9]\d{0,2}([.,]\d{3})+([.,]\d+)?")
    both_marks = commas.any(axis=None) and points.any(axis=None)
    if both_marks or (delimiter != ";" and (grouped | ~commas).all(axis=None)):
        refuse(grouped & commas, "may have a thousands separator. Save the numbers without one.")
    if both_marks:
        refuse(points, "has a point, but there are decimal commas too. Use one mark throughout.")
    numbers = text.apply(lambda column: pd.to_numeric(column.str.replace(",", "."), "coerce"))
    refuse(numbers.isna() & (text != ""), "is not a plain number. Correct or remove that line.")
    return numbers.astype(float).dropna(how="all")
