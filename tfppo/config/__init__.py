"""Settings: one vocabulary for flags, flagfiles and Python."""

from tfppo.config.settings import Config

__all__ = ["Config"]
