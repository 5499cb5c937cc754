"""Grids of runs, and reports on them. Nothing here imports TensorFlow.

Running a grid needs no extra. Reports, in `tfppo.compare.report`, need the compare extra.
"""

import importlib.util

from tfppo.compare.grid import Grid
from tfppo.compare.scheduler import run_grid
from tfppo.errors import missing_extra

__all__ = ["Grid", "require_extra", "run_grid"]


def require_extra() -> None:
    """Raises unless a report can be made, without the cost of importing what makes it."""
    if not all(map(importlib.util.find_spec, ["matplotlib", "pandas", "scipy"])):
        raise missing_extra("A report", "compare")
