"""Completes an update's statistics, and decides whether they end the run and are logged."""

import numbers
from typing import SupportsFloat

from tfppo.callbacks.base import Agent, Callback
from tfppo.config import ranking
from tfppo.errors import UsageError
from tfppo.logs.counters import Statistics


class History(Callback):
    """Callbacks before this one may add statistics or stop the run. Later ones see the result.

    In a cluster the chief's statistics count, and any worker can stop them all.
    """

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        counters = agent.counters
        own = {str(key): _number(key, value) for key, value in statistics.items()}
        stops, rows = zip(*agent.cluster.gather((counters.stopping, own)), strict=True)
        statistics.clear()
        statistics.update(rows[0])
        ranking.require_logged(agent.config, statistics, counters.history)
        counters.stopping = any(stops)
        counters.judge(statistics, agent.config.stop_at_return)
        counters.log(statistics, agent.config.log_interval)


def _number(key: str, value: SupportsFloat) -> float:
    """Callbacks may have added NumPy's or TensorFlow's scalars."""
    try:
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    except (TypeError, ValueError):
        raise UsageError(f"A callback logged {key}={value!r}. Log single numbers.") from None
