"""Keeps XLA's compiled programs between launches.

XLA trusts the directory that it is given: it never checks an entry and never removes one. So it
gets a private one, with links to those entries of the shared cache whose checksums hold.
"""

import atexit
import contextlib
import hashlib
import os
import platform
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from tfppo.backend import processor
from tfppo.errors import StorageError
from tfppo.storage import files

#: Beyond this, the oldest entries are removed.
LIMIT_BYTES = 128 * 2**20
_FLAG = "--tf_xla_persistent_cache_directory"
#: The kind of machine, the content's checksum, and XLA's own name for the entry.
_ENTRY = re.compile(r"(?P<machine>[0-9a-f]{16})-(?P<checksum>\d+)-(?P<name>xla_\w+\.pb)")


class CompileCache:
    """The cache in `shared`, as one launch sees it."""

    def __init__(self, shared: Path) -> None:
        self.shared, self._machine = shared, ""
        self.private = Path(tempfile.mkdtemp(prefix="tfppo-xla-"))
        atexit.register(shutil.rmtree, self.private, ignore_errors=True)

    def offer(self, machine: str) -> None:
        """Shows XLA the entries that were compiled for this `machine`, the first time."""
        if self._machine:
            return
        self._machine = hashlib.sha256(machine.encode()).hexdigest()[:16]
        for path, entry in self._entries():
            with contextlib.suppress(OSError):  # Another run may be removing it.
                if entry["machine"] != self._machine:
                    continue
                if zlib.crc32(path.read_bytes()) == int(entry["checksum"]):
                    (self.private / entry["name"]).symlink_to(path)
                else:
                    path.unlink()

    def keep(self) -> None:
        """Shares what has been compiled since. Where that cannot be written, nothing is kept."""
        with contextlib.suppress(OSError, StorageError):
            new = [path for path in self.private.glob("xla_*.pb") if not path.is_symlink()]
            for path in new:
                data = path.read_bytes()
                path.unlink()
                self.shared.mkdir(0o700, parents=True, exist_ok=True)
                name = f"{self._machine}-{zlib.crc32(data)}-{path.name}"
                with files.replacing(self.shared / name) as file:
                    file.write(data)
            if new:
                self._prune()

    def _prune(self) -> None:
        total, paths = 0, (path for path, _ in self._entries())
        for path in sorted(paths, key=os.path.getmtime, reverse=True):
            if (total := total + path.stat().st_size) > LIMIT_BYTES:
                path.unlink()

    def _entries(self) -> Iterator[tuple[Path, re.Match[str]]]:
        with contextlib.suppress(OSError):
            for path in self.shared.iterdir():
                if (entry := _ENTRY.fullmatch(path.name)) and path.is_file():
                    yield path, entry


_current: CompileCache | None = None


def use(setting: str) -> str | None:
    """Opens the cache that `compile_cache` names. Returns the TF_XLA_FLAGS that point XLA at it."""
    global _current
    named = platformdirs.user_cache_dir("tfppo") if setting == "auto" else setting
    shared = Path(named).expanduser().absolute() if named else None
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if shared and not _current and _FLAG not in flags:
        with contextlib.suppress(OSError):
            _current = CompileCache(shared)
            return f'{flags} {_FLAG}="{_current.private}"'
    if setting != "auto" and shared != (_current and _current.shared):
        warnings.warn(
            f"`compile_cache={setting!r}` has no effect: it must be given to the first agent of a "
            "process, and TF_XLA_FLAGS must name no cache.",
            stacklevel=2,
        )
    return None


def offer(tensorflow: str) -> None:
    """`tensorflow` says how that is set up: its version, its threads and its GPUs' models."""
    if _current:
        _current.offer(_machine(tensorflow))


def keep() -> None:
    if _current:
        _current.keep()


def _machine(tensorflow: str) -> str:
    """All that compiled code depends on, and that XLA leaves out of its own key."""
    # Where the processor is known, hosts of one kind can share their entries.
    host = processor.description() or [platform.node()]
    about = [tensorflow, os.environ.get("XLA_FLAGS", ""), *host]
    return "\n".join(about)
