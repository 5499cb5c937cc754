"""Says so when several workers cannot pay."""

import time
import warnings
from statistics import median

import tensorflow as tf

from tfppo.backend import programs
from tfppo.logs.counters import Statistics
from tfppo.ppo.cluster import Cluster
from tfppo.training.callbacks import Agent, Callback

#: The updates that are looked at, after those that compile, and the share of their time that sums
#: may take. With half of it, two workers are no faster than one.
_FIRST, _LAST, _SHARE = 3, 7, 0.3


class WorkersAdvice(Callback):
    """Every worker must have one, since it times a few sums of as many numbers as a `gradient`."""

    def __init__(self, cluster: Cluster, gradient: int) -> None:
        self._cluster, self._gradient = cluster, gradient
        self._updates, self._steps, self._start = 0, 0.0, 0.0

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        self._updates += 1
        if self._updates < _FIRST:
            self._start = time.perf_counter()
        elif self._updates <= _LAST:
            self._steps += sum(x for k, x in statistics.items() if k.endswith("optimizer_steps"))
        if self._updates != _LAST:
            return
        seconds = time.perf_counter() - self._start
        share = self._steps * self._sum_seconds() / seconds
        if share > _SHARE and self._cluster.rank == 0:
            warnings.warn(
                f"The workers spend about {min(share, 1):.0%} of their time summing gradients, so "
                "one may be as fast. Raise --minibatch_size or lower --noptepochs, for fewer sums.",
                stacklevel=2,
            )

    def _sum_seconds(self) -> float:
        summed, gradient, laps = programs.graph(self._cluster.sum), tf.zeros(self._gradient), []
        with self._cluster.exchanging():
            for _ in range(7):
                start = time.perf_counter()
                summed(gradient)
                laps.append(time.perf_counter() - start)
        return median(laps)
