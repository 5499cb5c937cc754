"""Grids of runs, from Python. `tfppo.compare.report` reports on them."""

from tfppo.experiments.cells import Grid
from tfppo.experiments.grid import run_grid

__all__ = ["Grid", "run_grid"]
