"""Sends a run's settings, rows and export to MLflow or W&B."""

import contextlib
import json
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
from tfppo.logs.trackers.client import Request
from tfppo.logs.trackers.protocol import Outcome, TrackedRun
from tfppo.logs.trackers.registry import TRACKERS
from tfppo.logs.trackers.uploader import Uploader
from tfppo.rollouts.collector import Interrupted

#: The slowest upload that is waited for.
_BYTES_PER_SECOND, _ROWS_PER_SECOND = 1e6, 50


class Trackers(Callback):
    """Serves the trackers in `log_format`. One that fails gives a warning, and training goes on."""

    def __init__(self, run_id: str, directory: Path) -> None:
        self._run = TrackedRun(run_id, directory)
        self._uploaders: dict[str, Uploader] = {}
        self._rows_sent = 0
        #: How the `learn` under way has ended so far. None outside of one.
        self._outcome: Outcome | None = None
        self._said: set[str] = set()
        weakref.finalize(self, _close, self._uploaders)

    def on_start(self, agent: Agent) -> None:
        if not self._uploaders:
            self._rows_sent = 0  # A tracker takes from the history the rows that it lacks.
            for name in TRACKERS.keys() & agent.config.log_format:
                self._uploaders[name] = Uploader(TRACKERS[name], self._run)
        self._outcome = "stopped"
        self._send(agent, {"settings": _settings(agent)})

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        if len(agent.history) > self._rows_sent:
            self._send(agent, {})
        for name, uploader in self._uploaders.items():
            if (error := uploader.error) and self._is_new(f"{name} is failing"):
                _warn(f"{name} is failing, and training goes on. {_reason(error)}")

    def on_end(self, agent: Agent) -> None:
        self._outcome = "finished"

    def on_exit(self, agent: Agent) -> None:
        outcome, self._outcome = self._outcome, None
        error = sys.exc_info()[1]
        is_failure = isinstance(error, Exception) and not isinstance(error, Interrupted)
        if outcome == "stopped" and is_failure:
            outcome = "failed"
        if outcome:
            self._finish(agent, outcome)

    def close(self) -> None:
        """Ends the trackers' clients, which last from one `learn` to the next."""
        _close(self._uploaders)

    def _finish(self, agent: Agent, outcome: Outcome) -> None:
        """Waits a limited time for the trackers to have everything."""
        export = self._export() if outcome == "finished" else []
        size = sum(path.stat().st_size for folder in export for path in folder.rglob("*"))
        settings, folders = _settings(agent), list(map(str, export))
        self._send(agent, {"settings": settings, "export": folders, "outcome": outcome}, size)
        for name, uploader in self._uploaders.items():
            if not uploader.wait():
                reason = _reason(uploader.error or "It has not answered in time")
                _warn(
                    f"{name} does not have all of this run. {reason} To send the rest: "
                    f"tfppo-train --resume --log_path={self._run.directory}"
                )
            elif self._is_new(line := f"{name}: {_without_credentials(uploader.location)}"):
                with contextlib.suppress(OSError):
                    print(line, file=sys.stderr)

    def _send(self, agent: Agent, request: Request, size: int = 0) -> None:
        rows = [dict(row) for row in agent.history[self._rows_sent :]]
        self._rows_sent += len(rows)
        seconds = size / _BYTES_PER_SECOND + len(rows) / _ROWS_PER_SECOND
        for uploader in self._uploaders.values():
            uploader.send({**request, "rows": rows}, seconds)

    def _export(self) -> list[Path]:
        """The newest SavedModels. Those of earlier releases may record text that is secret."""
        folders = saved_model.find(self._run.directory / "export")
        for path in filter(Path.is_file, (each / saved_model.DESCRIPTION for each in folders)):
            settings = json.loads(path.read_bytes())["settings"]
            if shareable(settings).settings != settings:
                _warn(f"{path} may hold a secret, so it is not sent. A new export holds none.")
                return []
        return folders

    def _is_new(self, message: str) -> bool:
        is_new = message not in self._said
        self._said.add(message)
        return is_new


def _settings(agent: Agent) -> dict[str, str]:
    return shareable(stored.recorded(agent.config)).settings


def _reason(error: str) -> str:
    return f"{brief(_without_credentials(error), 400).rstrip('.')}."


def _without_credentials(text: str) -> str:
    """A job's output is often kept and shared, and a tracker's address may hold a password."""
    return re.sub(r"(?<=://)\S*@|\?\S+", "", text)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)


def _close(uploaders: dict[str, Uploader]) -> None:
    while uploaders:
        uploaders.popitem()[1].close()
