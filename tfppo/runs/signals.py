"""SIGINT and SIGTERM as a request to stop at a point where a checkpoint can be made."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

#: A terminal and a launcher may both pass on one key press. Only a later signal means "now".
_SAME_REQUEST_SECONDS = 1.0


@contextlib.contextmanager
def deferred(request: Callable[[], None]) -> Iterator[None]:
    """Inside, a signal calls `request`. It has its usual effect afterwards, or when sent again."""
    received: list[tuple[int, float]] = []

    def handle(number: int, frame: Any) -> None:
        received.append((number, time.monotonic()))
        request()
        if received[-1][1] - received[0][1] > _SAME_REQUEST_SECONDS:
            raise _ending(number)

    numbers = [signal.SIGINT, signal.SIGTERM] * (
        threading.current_thread() is threading.main_thread()
    )
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if received:
        raise _ending(received[0][0])


def _ending(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
