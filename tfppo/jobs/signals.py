"""Lets a command stop its jobs in good order, whichever signal ends it."""

import contextlib
import signal
from collections.abc import Iterator

from tfppo.signals import stop_signals


@contextlib.contextmanager
def signals_as_exits() -> Iterator[None]:
    """Makes SIGTERM and a closed terminal unwind as Ctrl-C does."""

    def leave(number: int, frame: object) -> None:
        if hasattr(signal, "SIGHUP") and signal.SIGHUP in usual:
            signal.signal(signal.SIGHUP, lambda *_: None)  # A closing terminal sends it twice.
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    usual = {number: signal.signal(number, leave) for number in stop_signals()}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
