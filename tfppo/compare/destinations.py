"""Refuses to write where something is in the way, or over a file that tfppo did not write."""

import base64
import csv
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from tfppo.compare import layout, stamps
from tfppo.compare.options import AXES
from tfppo.errors import UsageError
from tfppo.storage import files

_FIX = "Move it away, or choose another --out."
_LARGEST_FILE = 2**26
_NUMBER_OR_EMPTY = re.compile(r"(-?[\d.]+(e[-+]\d+)?|inf)?")


def check_report(out: Path, formats: Iterable[str] = ()) -> None:
    """Raises unless a report can go to `out`, with its curves in those `formats` too."""
    check_directory(out)
    always = layout.SUMMARY, layout.PAGE, layout.FIGURE, layout.CURVES
    for name in (*always, *(f"curves.{format}" for format in formats)):
        check_file(out / name, _is_of_a_report)


def obstacles(out: Path, names: Iterable[str]) -> dict[str, str]:
    """Those of a report's files that must not be written, each with the reason."""
    found = {name: files.obstacle(out / name, _is_of_a_report) for name in names}
    return {name: f"{problem} {_FIX}" for name, problem in found.items() if problem}


def left_from_earlier(out: Path, written: Collection[str]) -> list[str]:
    """The files that only some reports have, and that are from another than the latest."""
    figures = (f"{name}.{suffix}" for name in layout.PAPER_FIGURES for suffix in ("pdf", "svg"))
    others = [x for x in (*figures, layout.THRESHOLDS, layout.AGGREGATES) if x not in written]
    present = [name for name in others if os.path.isfile(out / name)]
    return [name for name in present if not files.obstacle(out / name, _is_of_a_report)]


def check_directory(path: Path, writable: bool = True) -> None:
    """Raises unless `path` is a directory, by default one that takes files, or can become one."""
    nearest = next(each for each in (path, *path.absolute().parents) if _status(each))
    if not nearest.is_dir():
        raise UsageError(f"Cannot write to {path}: {nearest} is not a directory. {_FIX}")
    if writable and not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"Cannot write to {path}: {nearest} is read-only. Choose another --out.")


def check_file(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Raises unless `path` is free, or is a plain, writable file that is empty or tfppo's own."""
    files.require_writable(path, is_ours, _FIX)


def is_output(path: Path) -> bool:
    """A run's output starts with the command that the grid ran."""
    start = _start(path, 2**16)
    return start.startswith(b"$ ") and (b"--log_path=" in start or b"--load_path=" in start)


def is_evaluation(path: Path) -> bool:
    """A grid's evaluation is a copy of one line of the run's output."""
    output = path.with_name(layout.OUTPUT)
    if not output.is_file():
        return False
    result = _start(path).strip()
    with output.open("rb") as lines:
        return any(line.strip() == result for line in lines)


def _is_of_a_report(path: Path) -> bool:
    if path.suffix in stamps.COMMENTS:
        return stamps.is_intact(_start(path), path.suffix)
    tests = {".csv": _is_table, ".html": _is_page, ".png": _is_figure, ".pdf": _is_pdf}
    return tests[path.suffix](path)


def _is_table(path: Path) -> bool:
    """It has the report's header, and then only rows of two names and some numbers."""
    try:
        header, *rows = csv.reader(_start(path).decode(errors="replace").splitlines())
    except csv.Error:
        return False
    return header in (layout.columns(path.name, axis) for axis in AXES.values()) and all(
        len(row) == len(header) and all(map(_NUMBER_OR_EMPTY.fullmatch, row[2:])) for row in rows
    )


def _is_pdf(path: Path) -> bool:
    """An editor puts its own name in Matplotlib's place, or appends its changes to the file."""
    content = _start(path)
    names = f"/Creator ({stamps.SOFTWARE})".encode(), b"/Producer (Matplotlib"
    return all(name in content for name in names) and content.count(b"%%EOF") == 1


def _is_page(path: Path) -> bool:
    start = _start(path, 512)
    return start.startswith(b"<!DOCTYPE html>") and b"<title>tfppo report</title>" in start


def _is_figure(path: Path) -> bool:
    """It names tfppo as its software or, from release 0.1.0, is the image in the page beside it."""
    if f"Software\0{stamps.SOFTWARE}".encode() in _start(path, 512):
        return True
    page = path.with_name(layout.PAGE)
    return page.is_file() and b'base64,%s"' % base64.b64encode(_start(path)) in _start(page)


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def _start(path: Path, size: int = _LARGEST_FILE) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
