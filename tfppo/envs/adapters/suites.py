"""Forwards to the registry."""

from tfppo.envs.registry import register

__all__ = ["register"]
