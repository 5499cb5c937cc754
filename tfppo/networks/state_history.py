"""Moved to memory/state_history.py."""

from tfppo.networks.memory.state_history import StateHistory, record_size

__all__ = ["StateHistory", "record_size"]
