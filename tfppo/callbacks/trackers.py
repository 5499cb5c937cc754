"""Sends a run's settings, rows and export to MLflow or W&B."""

import contextlib
import re
import sys
import warnings
import weakref
from pathlib import Path

from tfppo.callbacks.base import Agent, Callback
from tfppo.config import stored
from tfppo.config.shareable import shareable
from tfppo.errors import brief
from tfppo.export import saved_model
from tfppo.logs.counters import Statistics
from tfppo.logs.trackers.registry import TRACKERS
from tfppo.logs.trackers.uploader import Uploader
from tfppo.rollouts.collector import Interrupted
from tfppo.storage.text import read_json

#: The slowest upload that is waited for.
_BYTES_PER_SECOND = 1e6


class Tracking(Callback):
    """Serves the tracker of that `name`. If it fails there is a warning, and training goes on."""

    def __init__(self, name: str, run_id: str, directory: Path) -> None:
        self._name, self._directory = name, directory
        #: Its client lasts from one `learn` to the next.
        self.uploader = Uploader(TRACKERS[name], run_id, directory)
        #: How the `learn` under way has ended so far. Empty outside of one.
        self._outcome, self._has_warned, self._location = "", False, ""
        weakref.finalize(self, self.uploader.close)

    def on_start(self, agent: Agent) -> None:
        self._outcome = "stopped"
        self.on_update(agent, {})

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        if (error := self.uploader.error) and not self._has_warned:
            self._has_warned = True
            problem = f"{self._name} is failing, and training goes on. {_reason(error)}"
            warnings.warn(problem, stacklevel=2)
        if self.uploader.is_ready:
            self.uploader.send({"settings": _settings(agent)}, agent.history)

    def on_end(self, agent: Agent) -> None:
        self._outcome = "finished"

    def on_exit(self, agent: Agent) -> None:
        """Waits a limited time for the tracker to have everything."""
        outcome, self._outcome, error = self._outcome, "", sys.exc_info()[1]
        if not outcome:
            return
        if outcome == "stopped" and isinstance(error, Exception):
            outcome = outcome if isinstance(error, Interrupted) else "failed"
        uploader, export = self.uploader, self._export() if outcome == "finished" else []
        size = sum(path.stat().st_size for folder in export for path in folder.rglob("*"))
        last = {"settings": _settings(agent), "export": list(map(str, export)), "outcome": outcome}
        if uploader.wait():
            uploader.send(last, agent.history, size / _BYTES_PER_SECOND)
        if reason := uploader.error if uploader.wait() else "It has not answered in time":
            fix = f"To send the rest: tfppo-train --resume --log_path={self._directory}"
            problem = f"{self._name} does not have all of this run. {_reason(reason)}"
            warnings.warn(f"{problem} {fix}", stacklevel=2)
        elif uploader.location != self._location:
            self._location = uploader.location
            with contextlib.suppress(OSError):
                print(f"{self._name}: {_without_credentials(self._location)}", file=sys.stderr)

    def _export(self) -> list[Path]:
        """The newest SavedModels. Those of earlier releases may record text that is secret."""
        folders = saved_model.find(self._directory / "export")
        for path in (each / saved_model.DESCRIPTION for each in folders):
            settings = read_json(path).get("settings", {})
            if shareable(settings).settings != settings:
                problem = f"{path} may hold a secret, so it is not sent. A new export holds none."
                warnings.warn(problem, stacklevel=2)
                return []
        return folders


def _settings(agent: Agent) -> dict[str, str]:
    return shareable(stored.recorded(agent.config)).settings


def _reason(error: str) -> str:
    return f"{brief(_without_credentials(error), 400).rstrip('.')}."


def _without_credentials(text: str) -> str:
    """A job's output is often kept and shared, and a tracker's address may hold a password."""
    return re.sub(r"(?<=://)\S*@|\?\S+", "", text)
