"""Searches for settings, behind tfppo-tune. Only the worker processes import TensorFlow."""

import importlib.util

from tfppo.errors import missing_extra


def require_extra() -> None:
    """Raises unless a search can run and be reported, without the cost of the imports."""
    if not all(map(importlib.util.find_spec, ["optuna", "matplotlib", "pandas", "scipy"])):
        raise missing_extra("tfppo-tune", "tune")
