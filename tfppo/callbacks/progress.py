"""What a run shows while it learns: the progress bar, and baselines' table of statistics."""

import contextlib
import errno
import math
import signal
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm

from tfppo.callbacks.base import Agent, Callback
from tfppo.logs.counters import Statistics
from tfppo.logs.writer import table

#: Outside a terminal every redraw stays in some log, so there are few.
_SECONDS_IN_A_TERMINAL, _SECONDS_ELSEWHERE = 0.2, 10.0


class Progress(Callback):
    """Shows the return, the speed and the time left, and the `stdout` log format.

    Once nobody reads the output, it calls `on_closed` with the signal of a closed pipe.
    """

    def __init__(self, on_closed: Callable[[int], None]) -> None:
        self._on_closed = on_closed
        self._bar: tqdm | None = None

    def on_start(self, agent: Agent) -> None:
        if agent.config.progress and not agent.finishing:
            with self._printing():
                self._bar = tqdm(
                    total=agent.counters.goal,
                    initial=agent.timesteps,
                    unit=" steps",
                    unit_scale=True,
                    smoothing=0.1,
                    dynamic_ncols=True,
                    miniters=1,
                    mininterval=(
                        _SECONDS_IN_A_TERMINAL if sys.stderr.isatty() else _SECONDS_ELSEWHERE
                    ),
                )

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        with self._printing():
            if "stdout" in agent.config.log_format and agent.counters.has_logged(statistics):
                tqdm.write(table(statistics))
                sys.stdout.flush()
            if (bar := self._bar) is not None:
                bar.total = max(agent.counters.goal, agent.timesteps)
                if not math.isnan(statistics["eprewmean"]):
                    bar.set_postfix_str(f"return {statistics['eprewmean']:.5g}", refresh=False)
                bar.update(agent.timesteps - bar.n)

    def on_end(self, agent: Agent) -> None:
        self.on_exit(agent)

    def on_exit(self, agent: Agent) -> None:
        bar, self._bar = self._bar, None
        if bar is not None:
            with contextlib.suppress(OSError):  # The terminal or the pipe may be gone.
                bar.close()

    @contextlib.contextmanager
    def _printing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            self._on_closed(getattr(signal, "SIGPIPE", signal.SIGTERM))
