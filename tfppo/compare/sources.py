"""Notices when the modules or the checkpoint that a run's settings name have changed since."""

import os
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from tfppo.compare import layout, record
from tfppo.compare.flags import Flags
from tfppo.compare.grid import Cell, Grid


def at_start(cell: Cell) -> dict[str, str]:
    """A digest of each source as it was when the run started, or as it is now for a new run."""
    earlier = record.read(cell.path) if layout.results(cell.path) else None
    if earlier and earlier.sources is not None:
        return earlier.sources
    return _digests(cell.given) | dict.fromkeys(_changed(cell), "unknown")


def warnings(grid: Grid) -> list[str]:
    """One for each source that is no longer the one with which some of the runs started."""
    stale: dict[str, list[Cell]] = {}
    for cell in grid.cells():
        for name in _changed(cell):
            stale.setdefault(name, []).append(cell)
    return [
        f"{name} has changed since {_listed(cells)} started, so the results are those of the "
        "earlier version. To train with the new one, choose another --out."
        for name, cells in stale.items()
    ]


def _changed(cell: Cell) -> list[str]:
    earlier = record.read(cell.path)
    if earlier is None or not layout.results(cell.path):
        return []
    if earlier.sources is None:  # Release 0.1.0 kept no digests, so the files' times must do.
        ended = (cell.path / layout.COMMAND).stat().st_mtime
        return [name for name, path in _files(cell.given).items() if path.stat().st_mtime > ended]
    now = _digests(cell.given)
    return [name for name, digest in earlier.sources.items() if now.get(name, digest) != digest]


def _digests(given: Flags) -> dict[str, str]:
    return {name: record.digest(path) for name, path in _files(given).items()}


def _files(given: Flags) -> dict[str, Path]:
    modules = re.findall(r"([\w.-]+):[^\W\d]", " ".join(given.values()))
    found = {f"The module {name}": _module_file(name) for name in modules}
    if start := given.get("load_path"):
        newest = max(Path(start).glob("checkpoints/[0-9]*.ckpt"), default=Path(start))
        found[f"The checkpoint in {start}"] = newest
    return {name: path for name, path in found.items() if path and os.path.isfile(path)}


def _module_file(name: str) -> Path | None:
    """Finds a module where tfppo-train would, without running it or its packages."""
    folders, origin = [os.getcwd(), *sys.path], None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders) if part else None
        if spec is None:
            return None
        origin = spec.origin
        folders = [os.path.join(folder, part) for folder in folders]
    return Path(origin) if origin else None


def _listed(cells: list[Cell]) -> str:
    return f"{cells[0]} and {len(cells) - 1} more" if len(cells) > 1 else str(cells[0])
