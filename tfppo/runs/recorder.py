"""Keeps the run directory: logs after each update, checkpoints when due, the export at the end."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfppo.envs.source import Source
from tfppo.runs import checkpoints, export, files
from tfppo.runs.callbacks import Callback
from tfppo.runs.directory import RunDirectory
from tfppo.runs.logs import Logs

if TYPE_CHECKING:
    from tfppo.agent import PPO


class Recorder(Callback):
    """`resumed` is the checkpoint that the run in `directory` goes on from, if any."""

    def __init__(
        self, agent: "PPO", directory: RunDirectory, resumed: Mapping[str, Any] | None
    ) -> None:
        source: Source | None = agent.envs.source
        self.directory, self._chief = directory, agent.cluster.rank == 0
        self._logs = Logs(
            directory.path, agent.config, source.label if source else "vector", agent.cluster.rank
        )
        about = (resumed or {}).get("logs", {})
        self._rewind_to: Mapping[str, int] | None = about.get("marks", {})
        #: Sizes at the checkpoint of the files of ranks that this run no longer has.
        self._marks = dict(self._rewind_to or {})
        self._rows, self._best = about.get("rows", 0), about.get("best")
        self._saved_update = agent.updates if resumed else None
        self._saved_time = time.monotonic()
        self._exported_update = agent.updates if resumed and directory.is_finished() else None

    def on_start(self, agent: "PPO") -> None:
        if self._chief:
            self.directory.lock()
        with files.storing(self.directory.path):
            self.directory.path.mkdir(parents=True, exist_ok=True)
            self._describe(agent, finished=self._exported_update is not None and agent.finishing)
            if self._rewind_to is not None:
                self._logs.rewind(self._rewind_to, self._rows, agent.cluster.size)
                self._rewind_to = None

    def on_update(self, agent: "PPO", statistics: dict[str, float]) -> None:
        config, board = agent.config, agent.scoreboard
        self._logs.write_episodes(agent.collector.episodes, board.started, board.elapsed)
        score = statistics.get("eval_eprewmean")
        on_schedule = agent.updates == 1 or agent.updates % config.log_interval == 0
        if self._chief and (on_schedule or agent.finishing or score is not None):
            self._logs.write_progress(statistics)
            self._rows += "csv" in config.log_format
        if score is not None and (self._best is None or score > self._best):
            self._best, state = score, agent.state()
            if self._chief:
                checkpoints.write(self.directory.path / "checkpoints" / checkpoints.BEST, state)
        overdue = agent.cluster.gather(time.monotonic() - self._saved_time > config.save_seconds)[0]
        if overdue or (config.save_interval and agent.updates % config.save_interval == 0):
            self.checkpoint(agent)

    def on_end(self, agent: "PPO") -> None:
        self.checkpoint(agent)
        if self._chief and self._exported_update != agent.updates:
            export.export_next(agent.policies, agent.config, self.directory.path / "export")
            self._exported_update = agent.updates
        self._describe(agent, finished=True)

    def checkpoint(self, agent: "PPO") -> None:
        """Saves the agent, and how far the logs go, unless that has been done for this update."""
        if self._saved_update == agent.updates:
            return
        for marks in agent.cluster.gather(self._logs.marks()):
            self._marks |= marks
        state = agent.state() | {
            "logs": {"marks": self._marks, "rows": self._rows, "best": self._best}
        }
        if self._chief:
            checkpoints.add(self.directory.path, state, agent.config.keep_checkpoints)
        self._saved_update, self._saved_time = agent.updates, time.monotonic()

    def close(self) -> None:
        self._logs.close()
        self.directory.unlock()

    def _describe(self, agent: "PPO", finished: bool) -> None:
        if self._chief:
            devices = [device.name for device in tf.config.get_visible_devices()]
            self.directory.describe(agent.config, devices, finished)
