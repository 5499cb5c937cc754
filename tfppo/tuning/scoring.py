"""Follows a run's metric: reports its learning curve, and scores it."""

import math
from collections.abc import Callable

from tfppo.errors import UsageError, brief, did_you_mean
from tfppo.logs.counters import Statistics
from tfppo.training.callbacks import Agent, Callback
from tfppo.tuning.worker import POINTS, Point


class Scorer(Callback):
    """Passes each point of the curve to `report`, and stops the run if that returns False."""

    def __init__(self, metric: str, report: Callable[[Point], bool]) -> None:
        self._metric, self._report = metric, report
        #: The metric's latest value, which is NaN until there is one.
        self.latest = math.nan
        self.pruned = False
        self._area, self._covered = 0.0, 0
        self._steps = self._reported = 0

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        self._require_metric(agent, statistics)
        value = float(statistics.get(self._metric, math.nan))
        if math.isfinite(value):
            self.latest = value
        if math.isfinite(self.latest):
            self._area += self.latest * (agent.timesteps - self._steps)
            self._covered += agent.timesteps - self._steps
        self._steps = agent.timesteps

        reached = min(POINTS, agent.timesteps * POINTS // agent.config.num_timesteps)
        for index in range(self._reported + 1, reached + 1):
            if math.isfinite(self.latest) and not self._report(Point(index, self.latest)):
                self.pruned = True
                agent.stop()
                break
        self._reported = reached

    def mean(self, total_steps: int) -> float:
        """The area under the curve, per step. A run that stopped early stays at its last value."""
        rest = max(0, total_steps - self._steps)
        if not self._covered:
            return math.nan
        return (self._area + self.latest * rest) / (self._covered + rest)

    def _require_metric(self, agent: Agent, statistics: Statistics) -> None:
        """Raises once it is clear that the run does not log the metric."""
        first_full_row = agent.config.eval_interval if self._metric.startswith("eval_") else 1
        if agent.updates == max(1, first_full_row) and self._metric not in statistics:
            hint = did_you_mean(self._metric, statistics)
            if self._metric.startswith("eval_") and not agent.config.eval_interval:
                hint = " It needs --eval_interval after --."
            hint = hint or f" It logs {brief(', '.join(sorted(statistics)), 600)}."
            raise UsageError(f"The run does not log --metric={brief(self._metric)}.{hint}")
