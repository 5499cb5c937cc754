"""The one clock by which every contender is timed."""

import os
import signal
import time

_TURN_SECONDS = 1.0


class Stopwatch:
    """Times whole updates after `warmup` of them: for `seconds`, and at least two.

    After each turn it stops its process, and its clock, until the bench has run the others.
    """

    def __init__(self, seconds: float, warmup: int) -> None:
        self._seconds = seconds
        self._warmup = warmup
        self._laps: list[tuple[float, int]] = []
        self._first_update_at = self._stopped = self._turn_ends = 0.0
        self.finished = False

    def lap(self, steps: int) -> None:
        """Notes that an update has ended, with `steps` taken since the start of training."""
        if self.finished:
            return
        now = time.perf_counter() - self._stopped
        self._first_update_at = self._first_update_at or time.time()
        self._laps.append((now, int(steps)))
        if len(self._laps) >= self._warmup + 2:
            self.finished = now - self._laps[self._warmup - 1][0] >= self._seconds
        if self.finished or (len(self._laps) >= self._warmup and now >= self._turn_ends):
            os.kill(os.getpid(), signal.SIGSTOP)
            self._stopped, self._turn_ends = time.perf_counter() - now, now + _TURN_SECONDS

    def reading(self) -> dict[str, float]:
        (start, steps_before), (end, steps) = self._laps[self._warmup - 1], self._laps[-1]
        return {
            "speed": (steps - steps_before) / (end - start),
            "measured_seconds": end - start,
            "measured_updates": len(self._laps) - self._warmup,
            "first_update_at": self._first_update_at,
        }
