"""Keeps the run directory: logs after each update, checkpoints when due, the export at the end."""

import contextlib
import shutil
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import tensorflow as tf

from tfppo.checkpoint import state as snapshot
from tfppo.checkpoint import store as checkpoints
from tfppo.config import presets
from tfppo.export import saved_model as export
from tfppo.logs.writer import Logs
from tfppo.storage import files
from tfppo.training.directory import RunDirectory

if TYPE_CHECKING:
    from tfppo.agent import PPO


class Recorder:
    """`resumed` is the checkpoint that the run in `directory` goes on from, if any.

    Every worker has one, and calls it alike. Only the chief's writes more than monitor files.
    """

    def __init__(
        self, agent: "PPO", directory: RunDirectory, resumed: checkpoints.State | None
    ) -> None:
        self._agent, self._directory, self._chief = agent, directory, agent.cluster.rank == 0
        label = agent.envs.source.label if agent.envs.source else "vector"
        self._logs = Logs(directory.path, agent.config, label, agent.cluster.rank)
        record = (resumed or {}).get("logs", {})
        #: How far each log went at the last checkpoint, also for ranks that the run no longer has.
        self._marks: dict[str, int] = record.get("marks", {})
        self._best: float | None = record.get("best")
        #: The updates that the last checkpoint and the last export show.
        self._saved = agent.updates if resumed else None
        exported = "exports" in record and directory.exports() >= record["exports"]
        self._exported = agent.updates if exported else None
        self._saved_settings = resumed and presets.repeatable(checkpoints.config_of(resumed))
        self._saved_time, self._tidy = time.monotonic(), False

    @property
    def overdue(self) -> bool:
        return time.monotonic() - self._saved_time > self._agent.config.save_seconds

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the directory, which then shows nothing later than the agent."""
        agent = self._agent
        with contextlib.ExitStack() as stack:
            stack.callback(self._directory.release)
            stack.callback(self._logs.close)
            with agent.cluster.together(), files.storing(self._directory.path):
                if self._chief:
                    self._directory.claim()
                    self._describe(finished=agent.finishing and self._exported == agent.updates)
            with agent.cluster.together(), files.storing(self._directory.path):
                self._go_back()
            # Settings that changed on resuming, such as a larger total, must survive a kill too.
            changed = self._saved_settings not in (None, presets.repeatable(agent.config))
            if agent.cluster.broadcast(changed):
                self._saved = None
                self.checkpoint()
            yield

    def log(self, statistics: Mapping[str, float], overdue: bool) -> None:
        """After an update. `overdue` is the chief's."""
        agent, config, board = self._agent, self._agent.config, self._agent.counters
        self._logs.write_episodes(agent.collector.episodes, board.started, board.span)
        score = statistics.get("eval_eprewmean")
        on_schedule = agent.updates == 1 or agent.updates % config.log_interval == 0
        if self._chief and (on_schedule or agent.finishing or score is not None):
            self._logs.write_progress(statistics)
        if score is not None and (self._best is None or score > self._best):
            self._best, state = score, snapshot.take(agent)
            if self._chief:
                checkpoints.write(self._directory.path / "checkpoints" / checkpoints.BEST, state)
        if overdue or (config.save_interval and agent.updates % config.save_interval == 0):
            self.checkpoint()

    def checkpoint(self) -> None:
        """Saves the agent, and how far the logs go, unless that has been done for this update."""
        agent = self._agent
        if self._saved == agent.updates:
            return
        for marks in agent.cluster.gather(self._logs.marks()):
            self._marks |= marks
        state = snapshot.take(agent)
        if self._chief:
            # How many exports there are once this update's is among them.
            owed = 0 if self._exported == agent.updates else len(agent.policies)
            exports = self._directory.exports() + owed
            state["logs"] = {"marks": self._marks, "best": self._best, "exports": exports}
            checkpoints.add(self._directory.path, state, agent.config.keep_checkpoints)
        self._saved, self._saved_time, self._saved_settings = agent.updates, time.monotonic(), None

    def finish(self) -> None:
        agent = self._agent
        self.checkpoint()
        if self._chief:
            if self._exported != agent.updates:
                export.export_next(agent.policies, agent.config, self._directory.path / "export")
                self._exported = agent.updates
            self._describe(finished=True)

    def _go_back(self) -> None:
        """The first time, removes what an earlier process wrote after its last checkpoint."""
        if self._tidy:
            return
        path = self._directory.path
        path.mkdir(parents=True, exist_ok=True)
        self._logs.rewind(self._marks, self._agent.cluster.size)
        if self._chief:
            checkpoints.tidy(path, self._agent.updates)
            for partial in list(path.glob("export/**/.partial*")):
                shutil.rmtree(partial, ignore_errors=True)
        self._tidy = True

    def _describe(self, finished: bool) -> None:
        devices = [device.name for device in tf.config.get_visible_devices()]
        self._directory.describe(self._agent.config, devices, self._agent.cluster.size, finished)
