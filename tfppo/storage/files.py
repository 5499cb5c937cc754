"""Reads, locks and writes files. A kill or a full disk leaves the old one or the whole new one."""

import contextlib
import errno
import fnmatch
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import filelock

from tfppo.errors import Error, StorageError, UsageError

#: The errors of a path that is wrong. Any other may pass.
_MISTAKES = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.ENAMETOOLONG)


@contextlib.contextmanager
def reading(what: object) -> Iterator[None]:
    """An error that may pass becomes a `StorageError`, which nobody takes for a damaged file."""
    try:
        yield
    except Error:
        raise
    except MemoryError:
        raise StorageError(f"Cannot read {what}: there is not enough memory.") from None
    except OSError as error:
        kind = UsageError if error.errno in _MISTAKES else StorageError
        raise kind(f"Cannot read {what}: {error.strerror or error}.") from None


def listing(folder: Path, pattern: str = "*") -> list[Path]:
    """The matching entries of a folder that may not exist. `glob` would hide a read error."""
    with reading(folder), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return sorted(folder / name for name in fnmatch.filter(os.listdir(folder), pattern))
    return []


@contextlib.contextmanager
def locked(path: Path, otherwise: str) -> Iterator[None]:
    """Holds the lock file, until the process ends at the latest. `otherwise` is the refusal."""
    lock = filelock.FileLock(path, blocking=False, thread_local=False)
    with storing(path):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(otherwise) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def storing(path: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact."
        ) from None


def require_writable(path: Path, is_ours: Callable[[Path], bool], fix: str) -> None:
    """Refuses a destination that cannot be written, or that holds what tfppo did not write."""
    if problem := obstacle(path, is_ours):
        raise UsageError(f"{problem} {fix}")


def obstacle(path: Path, is_ours: Callable[[Path], bool]) -> str | None:
    """A sentence on why `path` must not be written. None if it is free, empty or tfppo's own."""
    with storing(path):
        try:
            status = path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            folder = next(each for each in path.absolute().parents if os.path.lexists(each))
            if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
                return f"Cannot write {path}: {folder} is no writable directory."
            with contextlib.suppress(FileNotFoundError):
                (folder / path.name).lstat()  # Fails for a name that is too long.
            return None
        may_replace = os.access(path, os.R_OK | os.W_OK) and os.access(path.parent, os.W_OK)
        if not stat.S_ISREG(status.st_mode):
            kinds = {stat.S_IFDIR: "a directory", stat.S_IFLNK: "a link", stat.S_IFIFO: "a pipe"}
            problem = f"is {kinds.get(stat.S_IFMT(status.st_mode), 'not a regular file')}"
        elif not (status.st_mode & 0o222 and may_replace):
            problem = "is read-only"
        elif status.st_size and not is_ours(path):
            problem = "is not a file that tfppo wrote, or has been edited"
        else:
            return None
    return f"{path} {problem}, so it is left alone."


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A new, hidden file that takes the place of `path` once it is complete and on the disk."""
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix[:8]}.partial")
    with storing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
            sync(path.parent)
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """`staged`, as an open file."""
    with staged(path) as partial, partial.open("xb") as file:
        yield file


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def remove_partials(folder: Path) -> None:
    """Removes what `staged` had under way when a process was killed."""
    for path in folder.glob(f".{'[0-9a-f]' * 8}*.partial"):
        path.unlink()


def append(path: Path, data: bytes) -> None:
    """All of `data` or, on a full disk, none of it."""
    with storing(path), path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
        except OSError:
            file.truncate(size)
            raise


def sync(path: Path) -> None:
    """Puts a file or a directory's entries on the disk, where the system has a call for that."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
