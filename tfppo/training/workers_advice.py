"""Says so when several workers cannot pay."""

import warnings
from statistics import median
from time import perf_counter

import tensorflow as tf

from tfppo.backend import graphs, programs
from tfppo.config import Config
from tfppo.distributed.local import LocalCluster
from tfppo.envs.vector.auto import worth_spreading
from tfppo.logs.counters import Statistics
from tfppo.ppo.cluster import Cluster
from tfppo.training.callbacks import Agent, Callback

#: The updates that are looked at, after those that compile.
_FIRST, _LAST = 3, 7
#: The share of their time that sums may take. With half, two workers are no faster than one.
_SUMS = 0.3
#: Local workers gain only on what one worker would do on a single core. Their update is in pieces
#: and they wait for each other, so it is a loss if one would spread more than this share.
_SPREAD = 0.85


class WorkersAdvice(Callback):
    """Every worker must have one, since it times a few sums of as many numbers as a `gradient`."""

    def __init__(self, cluster: Cluster, gradient: int, is_small: bool, config: Config) -> None:
        self._cluster, self._gradient, self._config = cluster, gradient, config
        #: Whether one worker would update the model on one thread.
        self._is_small = is_small
        self._seen: list[tuple[float, Statistics]] = []

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        if len(self._seen) == _LAST:
            return
        self._seen.append((perf_counter(), dict(statistics)))
        if len(self._seen) == _LAST and (advice := self._advice()) and self._cluster.rank == 0:
            warnings.warn(advice, stacklevel=2)

    def _advice(self) -> str | None:
        times, rows = zip(*self._seen[_FIRST - 2 :], strict=True)
        steps = sum(x for row in rows[1:] for k, x in row.items() if k.endswith("optimizer_steps"))
        seconds = times[-1] - times[0]
        if (share := steps * self._sum_seconds() / seconds) > _SUMS:
            return (
                f"The workers spend about {min(share, 1):.0%} of their time summing gradients, so "
                "one may be as fast. Raise --minibatch_size or lower --noptepochs, for fewer sums."
            )
        shares_cores = isinstance(self._cluster, LocalCluster) and not graphs.has_gpu()
        if shares_cores and (share := self._spread_seconds(rows[0], rows[-1]) / seconds) > _SPREAD:
            return (
                f"One worker would spread about {min(share, 1):.0%} of this work over the same "
                "cores, with no sums, so it is probably faster. Use --num_workers=1, with "
                f"--num_env={self._config.num_env * self._cluster.size} for as large a rollout."
            )
        return None

    def _spread_seconds(self, first: Statistics, last: Statistics) -> float:
        """The time between two updates in phases that one worker would run on several cores."""
        size, config = self._cluster.size, self._config
        stepping, updating, steps = (
            last[key] - first[key]
            for key in ("time/environment", "time/update", "misc/total_timesteps")
        )
        per_step = stepping * config.num_env * size / steps
        spreads_copies = worth_spreading(per_step * size, size)
        return stepping * spreads_copies + updating * (not self._is_small)

    def _sum_seconds(self) -> float:
        summed, gradient, laps = programs.graph(self._cluster.sum), tf.zeros(self._gradient), []
        with self._cluster.exchanging():
            for _ in range(7):
                start = perf_counter()
                summed(gradient)
                laps.append(perf_counter() - start)
        return median(laps)
