"""What a grid or a search tells its user on the way."""

import contextlib
import sys
from collections.abc import Iterator

from tqdm import tqdm

from tfppo.errors import Error, StorageError
from tfppo.report.text import encodable, printable


def say(message: str) -> None:
    tqdm.write(encodable(printable(message), sys.stderr), sys.stderr)


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    """Reports a failed read or write as one, since the work that is stored stays valid."""
    try:
        yield
    except OSError as error:
        if isinstance(error, Error | BrokenPipeError):
            raise
        raise StorageError(f"{error}. The same command goes on from here.") from None
