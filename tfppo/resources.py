"""The cores and the memory that this process may use, and the refusal of what cannot fit.

A container or a Slurm job sets its limits on a control group, often a parent of the process's own.
psutil reports the whole machine, and libraries that know of cgroups read only the root of the tree.
"""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike

from tfppo.errors import UsageError

#: The shape and dtype of one row, by key. The first axis of a set's input is None.
Layout = Mapping[str, tuple[tuple[Any, ...], DTypeLike]]

_MEMBERSHIP, _HIERARCHY = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    """The cores that this process may run on, or its CPU quota rounded up if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [allowed or 1]
    for group in _control_groups("cpu"):
        match _words(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():
                counts.append(math.ceil(int(quota) / int(period)))
    return min(counts)


def available_bytes() -> int:
    """The memory that this process can still take, on the machine and under every limit."""
    own = psutil.Process()
    held, room = own.memory_info(), [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        limits = _words(group / "memory.max", group / "memory.limit_in_bytes")
        room += [int(limit) - held.rss for limit in limits if limit.isdecimal()]
    if hasattr(psutil, "RLIMIT_AS") and (limit := own.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(limit - held.vms)
    return max(0, min(room))


def row_bytes(layout: Layout) -> int:
    """A set counts as one item."""
    shapes = (([int(n) for n in shape if n is not None], t) for shape, t in layout.values())
    return sum(math.prod(shape) * np.dtype(t).itemsize for shape, t in shapes)


def require_memory(what: str, size: int, detail: str, fix: str) -> None:
    """Refuses `what` if its `size` in bytes cannot fit. `detail` says how the size comes about."""
    if size > 2**20 and size > (available := available_bytes()):
        raise UsageError(
            f"{what} needs at least {size / 2**30:,.1f} GB of memory ({detail}), but "
            f"{available / 2**30:,.1f} GB is available. {fix}"
        )


def require_rollout_memory(size: int, steps: int, lanes: int) -> None:
    """Refuses `steps` × `lanes` rows of `size` bytes if they cannot fit."""
    require_memory(
        "The rollout",
        size * steps * lanes,
        f"{steps:,} steps × {lanes:,} lanes × {size:,} bytes",
        "Lower `nsteps`, `nepisodes` or `num_env`, or shrink the observation.",
    )


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's groups and of their parents, in cgroup v1 and v2."""
    for line in _words(_MEMBERSHIP):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            mounts = {controllers, controller} if controllers else {""}
            yield from (_HIERARCHY / mount / at for mount in mounts for at in (own, *own.parents))


def _words(*paths: Path) -> list[str]:
    """The words in those of the files that exist."""
    words = []
    for path in paths:
        with contextlib.suppress(OSError):
            words += path.read_text().split()
    return words
