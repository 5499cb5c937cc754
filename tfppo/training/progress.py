"""The progress bar: return, speed and time left."""

import contextlib
import math
import sys
from collections.abc import Iterator

from tqdm import tqdm

#: Outside a terminal every redraw stays in some log, so there are few.
_SECONDS_IN_A_TERMINAL, _SECONDS_ELSEWHERE = 0.2, 10.0


class ProgressBar:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._bar: tqdm | None = None

    @contextlib.contextmanager
    def showing(self, start: int, goal: int) -> Iterator[None]:
        if self._enabled and start < goal:
            self._bar = tqdm(
                total=goal,
                initial=start,
                unit=" steps",
                unit_scale=True,
                smoothing=0.1,
                dynamic_ncols=True,
                miniters=1,
                mininterval=_SECONDS_IN_A_TERMINAL if sys.stderr.isatty() else _SECONDS_ELSEWHERE,
            )
        try:
            yield
        finally:
            if self._bar is not None:
                self._bar.close()

    def show(self, timesteps: int, mean_return: float) -> None:
        if (bar := self._bar) is not None:
            bar.total = max(bar.total, timesteps)
            if not math.isnan(mean_return):
                bar.set_postfix_str(f"return {mean_return:.5g}", refresh=False)
            bar.update(timesteps - bar.n)
