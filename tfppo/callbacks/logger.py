"""Writes a run's episodes and statistics to its directory."""

from tfppo.callbacks.base import Agent, Callback
from tfppo.logs.counters import Statistics
from tfppo.logs.writer import LogWriter, Marks
from tfppo.run_directory import RunDirectory
from tfppo.storage import files


class Logger(Callback):
    """Every worker writes its monitor files, and the chief the rest.

    `marks` say how far each log went at the checkpoint that the run goes on from.
    """

    def __init__(self, directory: RunDirectory, marks: Marks) -> None:
        self._directory, self._marks = directory, marks
        self._writer: LogWriter | None = None

    def on_start(self, agent: Agent) -> None:
        """The first time, removes what an earlier process logged after its last checkpoint."""
        if self._writer is not None:
            return
        config, counters, cluster = agent.config, agent.counters, agent.cluster
        path, recipe = self._directory.path, agent.envs.recipe
        about = {"t_start": counters.started, "env_id": recipe.label if recipe else "vector"}
        writer = LogWriter(
            path, config.log_format, config.info_keys, about, cluster.rank, config.num_env
        )
        formats = self._directory.earlier_formats
        with cluster.together(), files.storing(path):
            path.mkdir(parents=True, exist_ok=True)
            writer.rewind(self._marks, counters.elapsed, formats, cluster.size, agent.history)
        self._writer = writer

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        assert self._writer
        try:
            self._writer.write_episodes(agent.collector.episodes, agent.counters.span)
        finally:
            if agent.cluster.rank == 0 and agent.counters.has_logged(statistics):
                self._writer.write_progress(statistics)

    def marks(self, agent: Agent) -> Marks:
        """How far each worker's logs go, also for ranks that the run no longer has."""
        assert self._writer
        for marks in agent.cluster.gather(self._writer.marks()):
            self._marks = {unit: self._marks.get(unit, {}) | marks[unit] for unit in marks}
        return self._marks
