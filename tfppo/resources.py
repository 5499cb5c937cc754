"""Whether a rollout fits in memory, decided before any of it is allocated."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfppo.errors import UsageError

#: The shape and dtype of one row, by key.
Layout = Mapping[str, tuple[tuple[int, ...], Any]]


def row_bytes(layout: Layout) -> int:
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in layout.values())


def require_memory(size: int, steps: int, lanes: int) -> None:
    """Refuses `steps` × `lanes` rows of `size` bytes if they cannot fit."""
    needed, available = size * steps * lanes, _available_bytes()
    if needed > available:
        raise UsageError(
            f"The rollout needs at least {needed / 2**30:,.1f} GB of memory ({steps:,} steps × "
            f"{lanes:,} lanes × {size:,} bytes), but {available / 2**30:,.1f} GB is available. "
            "Lower --nsteps, --nepisodes or --num_env, or shrink the observation."
        )


def _available_bytes() -> float:
    limits = [float("inf")]
    with contextlib.suppress(OSError, ValueError, AttributeError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, IndexError):
        kilobytes = Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]
        limits.append(1024 * int(kilobytes))
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))  # A container's.
    return min(limits)
