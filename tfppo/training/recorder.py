"""Keeps the run directory: logs after each update, checkpoints when due, the export at the end."""

import dataclasses
import shutil
import sys
import time
from collections.abc import Callable, Mapping

import tensorflow as tf

from tfppo.checkpoint import store
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config, stored
from tfppo.envs.vec_env import VecEnv
from tfppo.export import saved_model
from tfppo.logs.counters import Counters, Statistics
from tfppo.logs.trackers.protocol import Outcome, TrackedRun
from tfppo.logs.trackers.registry import without_trackers
from tfppo.logs.writer import LogWriter, Marks
from tfppo.networks.policy import Policy
from tfppo.ppo.cluster import Cluster
from tfppo.rollouts.collector import Collector
from tfppo.storage import files
from tfppo.training.callbacks import Agent, Callback
from tfppo.training.directory import RunDirectory
from tfppo.training.tracking import Tracking


class Recorder(Callback):
    """`snapshot` gives the run's state now, and `resumed` is the one that it goes on from, if any.

    Every worker has one, and calls it alike. Only the chief's writes more than monitor files,
    or has trackers.
    """

    def __init__(
        self,
        directory: RunDirectory,
        collector: Collector,
        policies: Mapping[str, Policy],
        counters: Counters,
        cluster: Cluster,
        snapshot: Callable[[], TrainState],
        resumed: TrainState | None,
    ) -> None:
        self._directory, self._collector, self._policies = directory, collector, policies
        self._counters, self._cluster, self._snapshot = counters, cluster, snapshot
        self._chief, config, recipe = cluster.rank == 0, collector.config, collector.envs.recipe
        about = {"t_start": counters.started, "env_id": recipe.label if recipe else "vector"}
        self._logs = LogWriter(
            directory.path, config.log_format, config.info_keys, about, cluster.rank, config.num_env
        )
        tracked = config if self._chief else without_trackers(config)
        self._tracking = Tracking(tracked, TrackedRun(directory.run_id, directory.path))
        #: What the trackers are told if the current `learn` ends now. None outside of one.
        self._outcome: Outcome | None = None
        record = resumed.logs if resumed else {}
        #: How far each log went at the last checkpoint, also for ranks that the run no longer has.
        self._marks: Marks = record.get("marks", {"rows": {}, "bytes": {}})
        self._best: float | None = record.get("best")
        #: The updates that the last checkpoint and the last export show.
        self._saved = counters.updates if resumed else None
        exported = "exports" in record and directory.exports() >= record["exports"]
        self._exported = counters.updates if exported else None
        self._saved_settings = resumed and stored.recorded(resumed.config)
        self._saved_time, self._rewound = time.monotonic(), False
        #: The settings that the run started with, where `configure` has changed them since.
        self.initial_settings: Mapping[str, str] = {}
        #: Whether the clock asks for a checkpoint. The session sets it from the chief's.
        self.due = False

    @property
    def overdue(self) -> bool:
        return time.monotonic() - self._saved_time > self._config.save_seconds

    @property
    def _config(self) -> Config:
        return self._collector.config

    def on_start(self, agent: Agent) -> None:
        """Takes the directory, which then shows nothing later than the agent."""
        counters, path = self._counters, self._directory.path
        with self._cluster.together(), files.storing(path):
            if self._chief:
                self._directory.claim()
                files.remove_partials(path)  # Before any other worker writes.
        with self._cluster.together(), files.storing(path):
            if not self._rewound:
                self._rewind()
            if self._chief:
                self._describe(finished=counters.finishing and self._exported == counters.updates)
        # Settings that changed on resuming, such as a larger total, must survive a kill too.
        if self._cluster.broadcast(
            self._saved_settings not in (None, stored.recorded(self._config))
        ):
            self._saved = None
            self.checkpoint()
        self._tracking.start(self._config.replace(**self.initial_settings), counters.history)
        self._outcome = "failed"

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        counters, interval = self._counters, self._config.save_interval
        self._logs.write_episodes(self._collector.episodes, counters.span)
        if self._chief and counters.has_logged(statistics):
            self._logs.write_progress(statistics)
            self._tracking.log(statistics)
        score = statistics.get("eval_eprewmean")
        if score is not None and (self._best is None or score > self._best):
            self._best, state = score, self._snapshot()
            if self._chief:
                store.write(self._directory.path / "checkpoints" / store.BEST, state)
        if self.due or (interval and counters.updates % interval == 0):
            self.checkpoint()

    def on_end(self, agent: Agent) -> None:
        self.checkpoint()
        if self._chief:
            if self._exported != self._counters.updates:
                saved_model.export_next(
                    self._policies, self._config, self._directory.path / "export"
                )
                self._exported = self._counters.updates
            self._describe(finished=True)
        self._outcome = "finished"

    def on_signal(self) -> None:
        """In place of `on_end`, when a signal has stopped the run."""
        self.checkpoint()
        self._outcome = "stopped"

    def on_exit(self, agent: Agent) -> None:
        self._logs.close()
        self._directory.release()
        outcome, self._outcome = self._outcome, None
        if outcome and isinstance(sys.exc_info()[1], KeyboardInterrupt | SystemExit):
            self._tracking.end(self._config, "stopped", wait=False)  # A second signal means now.
        elif outcome:
            self._tracking.end(self._config, outcome)

    def close(self) -> None:
        """Ends the trackers' processes, which last from one `learn` to the next."""
        self._tracking.close()

    def checkpoint(self) -> None:
        """Saves the run, and how far the logs go, unless that has been done for this update."""
        config, updates = self._config, self._counters.updates
        if self._saved == updates:
            return
        for marks in self._cluster.gather(self._logs.marks()):
            self._marks = {unit: self._marks[unit] | marks[unit] for unit in marks}
        state, first = self._snapshot(), self._saved is None
        self._saved, self._saved_settings = updates, None
        if self._chief:
            # How many exports there are once this update's is among them.
            owed = 0 if self._exported == updates else len(self._policies)
            logs = {
                "marks": self._marks,
                "best": self._best,
                "exports": self._directory.exports() + owed,
            }
            every = config.save_interval if config.keep_periodic else 0
            store.add(
                self._directory.path,
                dataclasses.replace(state, logs=logs),
                config.keep_checkpoints,
                every,
            )
            if first:
                self._describe(finished=False)
        self._saved_time = time.monotonic()

    def _rewind(self) -> None:
        """Removes what an earlier process wrote after its last checkpoint."""
        path = self._directory.path
        path.mkdir(parents=True, exist_ok=True)
        formats = self._directory.earlier_formats
        self._logs.rewind(self._marks, self._counters.elapsed, formats, self._cluster.size)
        if self._chief:
            store.tidy(path, self._counters.updates)
            for partial in list(path.glob("export/**/.partial-*")):
                shutil.rmtree(partial, ignore_errors=True)
        self._rewound = True

    def _describe(self, finished: bool) -> None:
        devices = [device.name for device in tf.config.get_visible_devices()]
        hardware = {"devices": devices, "workers": self._cluster.size}
        config = self._config.replace(**self.initial_settings)
        self._directory.describe(
            config, hardware, finished, checkpointed=bool(store.listed(self._directory.path))
        )


class SaveAtEnd(Callback):
    """Honours the chief's `save_path`."""

    def __init__(self, envs: VecEnv, cluster: Cluster, save: Callable[[str], None]) -> None:
        self._envs, self._cluster, self._save = envs, cluster, save

    def on_end(self, agent: Agent) -> None:
        if path := self._cluster.broadcast(self._envs.config.save_path):
            self._save(path)
