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

from tfppo.errors import StorageError
from tfppo.storage import files

#: Beyond this, the oldest entries are removed.
LIMIT_BYTES = 128 * 2**20
_FLAG = "--tf_xla_persistent_cache_directory"
#: The kind of machine, the content's checksum, and XLA's own name for the entry.
_ENTRY = re.compile(r"(?P<machine>[0-9a-f]{16})-(?P<checksum>\d+)-(?P<name>xla_\w+\.pb)")


class CompileCache:
    """The entries in `shared` that were compiled for this `machine`."""

    def __init__(self, shared: Path, machine: str) -> None:
        self.shared, self._machine = shared, hashlib.sha256(machine.encode()).hexdigest()[:16]
        self.private = Path(tempfile.mkdtemp(prefix="tfppo-xla-"))
        atexit.register(shutil.rmtree, self.private, ignore_errors=True)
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
_settled = False


def use(setting: str, threads: int) -> None:
    """Points XLA at the cache that `compile_cache` names. It listens only once in a process."""
    global _current, _settled
    import tensorflow as tf

    named = platformdirs.user_cache_dir("tfppo") if setting == "auto" else setting
    shared = Path(named).expanduser().absolute() if named else None
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if shared and not (_settled or _FLAG in flags):
        with contextlib.suppress(OSError):
            _current = CompileCache(shared, _machine(tf.__version__, threads))
            os.environ["TF_XLA_FLAGS"] = f'{flags} {_FLAG}="{_current.private}"'
            tf.config.list_physical_devices()  # Reads the flags, which no child is to inherit.
            os.environ["TF_XLA_FLAGS"] = flags
    _settled = True
    if setting != "auto" and shared != (_current and _current.shared):
        warnings.warn(
            f"compile_cache={setting} has no effect: XLA's cache was chosen earlier, by the first "
            "agent of this process or by TF_XLA_FLAGS.",
            stacklevel=2,
        )


def keep() -> None:
    if _current:
        _current.keep()


def _machine(version: str, threads: int) -> str:
    """All that compiled code depends on, and that XLA leaves out of its own key."""
    about = [version, str(threads), os.environ.get("XLA_FLAGS", ""), platform.node()]
    with contextlib.suppress(OSError):  # With this, hosts of one kind can share their entries.
        pattern = r"(?m)^(?:model name|flags|Features|CPU part)\s*:.*"
        about[-1:] = sorted(set(re.findall(pattern, Path("/proc/cpuinfo").read_text())))
    return "\n".join(about)
