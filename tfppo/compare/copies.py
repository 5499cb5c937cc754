"""Tells the copies that people make of a monitor file from the monitor files of a run."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from tfppo.compare.tables import Table

#: As trainers name them, or with what a file manager or a browser adds to a copy's name.
_MONITOR = re.compile(r"monitor( ?\(.*\)| - .*| copy.*| \d+)?\.csv\Z", re.IGNORECASE)
_NUMBERED = re.compile(r"[\d.]*monitor\.csv", re.IGNORECASE)


def is_monitor(name: str) -> bool:
    return bool(_MONITOR.search(name))


def by_name(paths: Collection[Path]) -> dict[Path, Path]:
    """Each file whose name is another's with words before or after it, and that other file."""
    originals = {}
    for path in paths:
        if not _NUMBERED.fullmatch(path.name):
            for other in paths:
                stem, original = path.stem.lower(), other.stem.lower()
                before = stem.endswith(f" {original}") and original != "monitor"
                after = stem.startswith((f"{original} ", f"{original}("))
                if before or after or stem == f"copy of {original}":
                    originals[path] = other
    return originals


def by_content(tables: Mapping[Path, Table]) -> dict[Path, Path]:
    """Each file that repeats another's first line and first episodes, and that other file.

    Files that a trainer numbered are never copies: its environments may play alike.
    """
    originals = {}
    kept = [path for path in tables if _NUMBERED.fullmatch(path.name)]
    others = [path for path in tables if not _NUMBERED.fullmatch(path.name)]
    for path in sorted(others, key=lambda path: (-len(tables[path].rows), len(path.name))):
        if original := next((each for each in kept if _repeats(tables[path], tables[each])), None):
            originals[path] = original
        else:
            kept.append(path)
    return originals


def _repeats(table: Table, other: Table) -> bool:
    shared = min(len(table.rows), len(other.rows))
    same_start = table.preamble == other.preamble
    return same_start and np.array_equal(table.rows.iloc[:shared], other.rows.iloc[:shared])
