"""Exports the policies when learning ends, and saves the agent to `save_path`."""

import shutil
from pathlib import Path

from tfppo.callbacks.base import Agent, Callback
from tfppo.checkpoint.state import TrainState
from tfppo.export import saved_model
from tfppo.storage import files


class Exporter(Callback):
    """Adds a version to `folder`. `resumed` is the checkpoint that the run goes on from, if any."""

    def __init__(self, folder: Path, resumed: TrainState | None) -> None:
        self._folder = folder
        #: The update that the newest export shows.
        self.written: int | None = None
        if resumed and "exports" in resumed.logs and self._count() >= resumed.logs["exports"]:
            self.written = resumed.updates

    def on_start(self, agent: Agent) -> None:
        if agent.cluster.rank == 0:
            for partial in list(self._folder.glob("**/.partial-*")):
                shutil.rmtree(partial, ignore_errors=True)

    def on_end(self, agent: Agent) -> None:
        if agent.cluster.rank == 0 and not self.is_up_to_date(agent):
            saved_model.export_next(agent.policies, agent.config, self._folder)
            self.written = agent.updates

    def is_up_to_date(self, agent: Agent) -> bool:
        return self.written == agent.updates

    def count_when_done(self, agent: Agent) -> int:
        """How many exports there are once this update's is among them."""
        return self._count() + (0 if self.is_up_to_date(agent) else len(agent.policies))

    def _count(self) -> int:
        """With several policies, each has a folder of versions."""
        entries = files.listing(self._folder)
        entries += [inner for entry in entries for inner in files.listing(entry)]
        versions = (entry for entry in entries if entry.name.isdecimal())
        return sum(len(files.listing(version, "saved_model.pb")) for version in versions)


class SaveAtEnd(Callback):
    """Honours the chief's `save_path`."""

    def on_end(self, agent: Agent) -> None:
        if path := agent.cluster.broadcast(agent.config.save_path):
            agent.save(path)
