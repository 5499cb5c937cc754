"""This process's resident memory in bytes, as Linux counts it."""

import ctypes
import gc
from pathlib import Path


def current() -> int:
    return _status("VmRSS")


def peak() -> int:
    return _status("VmHWM")


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def release_unused() -> None:
    """Hands freed memory back to the system, so that using it again shows."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)


def _status(field: str) -> int:
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(fields[field].split()[0])
