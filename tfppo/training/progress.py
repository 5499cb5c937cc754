"""What a run shows while it learns: the progress bar, and baselines' table of statistics."""

import contextlib
import math
import sys

from tqdm import tqdm

from tfppo.logs.counters import Counters, Statistics
from tfppo.logs.writer import table
from tfppo.training.callbacks import Agent, Callback

#: Outside a terminal every redraw stays in some log, so there are few.
_SECONDS_IN_A_TERMINAL, _SECONDS_ELSEWHERE = 0.2, 10.0


class ProgressBar(Callback):
    """Shows the return, the speed and the time left."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._bar: tqdm | None = None

    def on_start(self, agent: Agent) -> None:
        if self._counters.timesteps < self._counters.goal:
            self._bar = tqdm(
                total=self._counters.goal,
                initial=self._counters.timesteps,
                unit=" steps",
                unit_scale=True,
                smoothing=0.1,
                dynamic_ncols=True,
                miniters=1,
                mininterval=_SECONDS_IN_A_TERMINAL if sys.stderr.isatty() else _SECONDS_ELSEWHERE,
            )

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        if (bar := self._bar) is not None:
            bar.total = max(bar.total, self._counters.timesteps)
            if not math.isnan(statistics["eprewmean"]):
                bar.set_postfix_str(f"return {statistics['eprewmean']:.5g}", refresh=False)
            bar.update(self._counters.timesteps - bar.n)

    def on_end(self, agent: Agent) -> None:
        self.on_exit(agent)

    def on_exit(self, agent: Agent) -> None:
        if self._bar is not None:
            with contextlib.suppress(OSError):  # The terminal or the pipe may be gone.
                self._bar.close()


class PrintTable(Callback):
    """The `stdout` log format."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        if self._counters.has_logged(statistics):
            tqdm.write(table(statistics))
            sys.stdout.flush()
