"""Writes a run's checkpoints, and the files that describe the run."""

import contextlib
import dataclasses
import time

import tensorflow as tf

from tfppo.callbacks.base import Agent, Callback
from tfppo.callbacks.exporter import Exporter
from tfppo.callbacks.logger import Logger
from tfppo.checkpoint import store
from tfppo.checkpoint.state import LogsState, TrainState
from tfppo.config import Config, ranking, stored
from tfppo.logs.counters import Statistics
from tfppo.run_directory import RunDirectory
from tfppo.storage import files

#: Evaluations can be compared only while these settings stay the same.
_YARDSTICK = ("eval_env_kwargs", "opponent")


class Checkpointer(Callback):
    """Saves when that is due, after the best update so far, and when learning ends.

    A checkpoint records how far the `logger` and the `exporter` have got. `resumed` is the one that
    the run goes on from. Every worker takes part, and the chief writes.
    """

    def __init__(
        self,
        directory: RunDirectory,
        logger: Logger,
        exporter: Exporter,
        resumed: TrainState | None,
    ) -> None:
        self._run, self._logger, self._exporter = directory.path, logger, exporter
        self._best_path = self._run / "checkpoints" / store.BEST
        self._best: Statistics = (resumed and resumed.logs.get("best")) or {}
        #: The update, the settings and the time of the last checkpoint.
        self.written = resumed.updates if resumed else None
        self._saved_settings = stored.recorded(resumed.config) if resumed else None
        self._saved_time, self._has_started = time.monotonic(), False
        self._directory = directory

    def on_start(self, agent: Agent) -> None:
        last = agent.history[-1] if self._has_started and agent.history else {}
        if last.get("misc/nupdates") == agent.updates:
            self._keep_if_best(agent, last)  # Its first writing may have failed.
        with agent.cluster.together(), files.storing(self._run):
            if agent.cluster.rank == 0 and not self._has_started:
                store.tidy(self._run, agent.updates)
                self._best = self._best_on_disk(agent.config)
        self._best, self._has_started = agent.cluster.broadcast(self._best), True
        # Settings that changed on resuming, such as a larger total, must survive a kill too.
        changed = self._saved_settings not in (None, stored.recorded(agent.config))
        if agent.cluster.broadcast(changed):
            self._checkpoint(agent)

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        self._keep_if_best(agent, statistics)
        config = agent.config
        overdue = agent.cluster.broadcast(time.monotonic() - self._saved_time > config.save_seconds)
        if overdue or (config.save_interval and agent.updates % config.save_interval == 0):
            self._checkpoint(agent)

    def on_end(self, agent: Agent) -> None:
        if self.written != agent.updates:
            self._checkpoint(agent)

    def on_interrupt(self, agent: Agent) -> None:
        self._checkpoint(agent)

    def _checkpoint(self, agent: Agent) -> None:
        marks, state, config = self._logger.marks(agent), agent.train_state(), agent.config
        if agent.cluster.rank == 0:
            exports = self._exporter.count_when_done(agent)
            logs = LogsState(marks=marks, best=self._best, exports=exports)
            every = config.save_interval if config.keep_periodic else 0
            state = dataclasses.replace(state, logs=logs)
            store.add(self._run, state, config.keep_checkpoints, every)
            if self.written is None:
                _describe(self._directory, agent, finished=False)
        self.written, self._saved_settings = agent.updates, None
        self._saved_time = time.monotonic()

    def _keep_if_best(self, agent: Agent, statistics: Statistics) -> None:
        ours, best = (ranking.rank(row, agent.config) for row in (statistics, self._best))
        if ours > best and agent.counters.has_logged(statistics):
            state = agent.train_state()
            if agent.cluster.rank == 0:
                store.write(self._best_path, state)
            self._best = dict(statistics)

    def _best_on_disk(self, config: Config) -> Statistics:
        """best.ckpt may be later than the checkpoint resumed from, or of another evaluation."""
        if files.listing(self._best_path.parent, store.BEST):
            with contextlib.suppress(store.DamagedError):
                best, now = store.read(self._best_path), config.as_text()
                if any(best.settings.get(name, now[name]) != now[name] for name in _YARDSTICK):
                    return {}
                return [self._best, *best.counters["history"]][-1]
        return self._best


class Describer(Callback):
    """Keeps config.flags and metadata.json, which says `finished` only once all else is written."""

    def __init__(self, directory: RunDirectory, exporter: Exporter) -> None:
        self._directory, self._exporter = directory, exporter

    def on_start(self, agent: Agent) -> None:
        finished = agent.finishing and self._exporter.is_up_to_date(agent)
        with agent.cluster.together():
            _describe(self._directory, agent, finished)

    def on_end(self, agent: Agent) -> None:
        _describe(self._directory, agent, finished=True)


def _describe(directory: RunDirectory, agent: Agent, finished: bool) -> None:
    if agent.cluster.rank == 0:
        devices = [device.name for device in tf.config.get_visible_devices()]
        hardware = {"devices": devices, "workers": agent.cluster.size}
        directory.describe(agent.initial_config, hardware, finished)
