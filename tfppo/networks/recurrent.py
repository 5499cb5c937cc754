"""Moved to memory/recurrent.py."""

from tfppo.networks.memory.recurrent import CellLike, State

__all__ = ["CellLike", "State"]
