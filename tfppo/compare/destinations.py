"""Refuses to write where something is in the way, or over a file that tfppo did not write."""

import base64
import csv
import os
import stat
from collections.abc import Callable
from pathlib import Path

from tfppo.compare import layout
from tfppo.errors import UsageError

SUMMARY_COLUMNS = ["env", "variant", "seeds", "mean", "ci_low", "ci_high"]
PNG_SOFTWARE = "tfppo-report"
_FIX = "Move it away, or choose another --out."
_LARGEST_FILE = 2**26


def check_report(out: Path) -> None:
    """Raises unless a report can go to `out`."""
    check_directory(out)
    check_file(out / layout.SUMMARY, _is_summary)
    check_file(out / layout.PAGE, _is_page)
    check_file(out / layout.FIGURE, _is_figure)


def check_directory(path: Path, writable: bool = True) -> None:
    """Raises unless `path` is a directory, by default one that takes files, or can become one."""
    nearest = next(each for each in (path, *path.absolute().parents) if _status(each))
    if not nearest.is_dir():
        raise UsageError(f"Cannot write to {path}: {nearest} is not a directory. {_FIX}")
    if writable and not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"Cannot write to {path}: {nearest} is read-only. Choose another --out.")


def check_file(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Raises unless `path` is free, or is a plain, writable file that is empty or tfppo's own."""
    status = _status(path)
    if status is None:
        return
    if stat.S_ISLNK(status.st_mode):
        problem = "it is a link"
    elif stat.S_ISDIR(status.st_mode):
        problem = "it is a directory"
    elif not stat.S_ISREG(status.st_mode):
        problem = "it is a pipe or a device"
    elif not (status.st_mode & 0o222 and os.access(path, os.R_OK | os.W_OK)):
        problem = "it is read-only"
    elif status.st_size and not is_ours(path):
        problem = "tfppo did not write it, or it has been edited"
    else:
        return
    raise UsageError(f"Cannot write {path}: {problem}. {_FIX}")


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


def _is_summary(path: Path) -> bool:
    try:
        header, *rows = csv.reader(_start(path).decode(errors="replace").splitlines())
    except csv.Error:
        return False
    return header == SUMMARY_COLUMNS and all(
        len(row) == len(header) and row[2].isdecimal() for row in rows
    )


def _is_page(path: Path) -> bool:
    start = _start(path, 512)
    return start.startswith(b"<!DOCTYPE html>") and b"<title>tfppo report</title>" in start


def _is_figure(path: Path) -> bool:
    """It names tfppo as its software or, from release 0.1.0, is the image in the page beside it."""
    if f"Software\0{PNG_SOFTWARE}".encode() in _start(path, 512):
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
