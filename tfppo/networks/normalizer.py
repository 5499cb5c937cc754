"""Moved to inputs/normalizer.py."""

from tfppo.networks.inputs.normalizer import CLIP

__all__ = ["CLIP"]
