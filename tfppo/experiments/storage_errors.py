"""Reports a failed read or write as one, since the work that is stored stays valid."""

import contextlib
from collections.abc import Iterator

from tfppo.errors import Error, StorageError


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, Error | BrokenPipeError):
            raise
        raise StorageError(f"{error}. The same command goes on from here.") from None
