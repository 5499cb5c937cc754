"""Takes an interrupt, a termination or a hang-up as a request to stop at a checkpoint."""

import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

#: A terminal and a launcher may both pass on one key press. Only a later signal means "now".
_SAME_REQUEST_SECONDS = 1.0


def stop_signals() -> list[int]:
    """Those that ask a run to stop on this system. Under nohup, a hang-up stays ignored."""
    optional = [getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name)]
    heard = [number for number in optional if signal.getsignal(number) != signal.SIG_IGN]
    return [signal.SIGINT, signal.SIGTERM, *heard]


class Signals:
    """Inside, a signal calls `request`. It has its usual effect afterwards, or when sent again."""

    def __init__(self, request: Callable[[], None]) -> None:
        self._request, self._time = request, 0.0
        self._usual: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}
        #: The first signal's number, or 0.
        self.received = 0
        self.is_entered = False

    def receive(self, number: int) -> None:
        """Acts as if that signal had come."""
        if not self.received:
            self.received, self._time = number, time.monotonic()
        self._request()

    def __enter__(self) -> None:
        self.received, self.is_entered = 0, True
        if threading.current_thread() is threading.main_thread():
            numbers = stop_signals()
            self._usual = {number: signal.signal(number, self._handle) for number in numbers}

    def __exit__(self, kind: type | None, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        try:
            if self.received and kind is None:
                self._take_effect(self.received)
        finally:
            self._usual, self.is_entered = {}, False

    def _handle(self, number: int, frame: object) -> None:
        self.receive(number)
        if time.monotonic() - self._time > _SAME_REQUEST_SECONDS:
            self._take_effect(number)

    def _take_effect(self, number: int) -> None:
        if callable(handler := self._usual.get(number)):
            handler(number, None)
        else:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
