"""Reports on runs, from Python."""

from tfppo.report import Options, write_report

__all__ = ["Options", "write_report"]
