"""Tells a run's trackers its settings, rows and export, and tells the user if that fails."""

import contextlib
import os
import sys
import warnings
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfppo.config import Config, stored
from tfppo.errors import brief
from tfppo.export import saved_model
from tfppo.logs.counters import Statistics
from tfppo.logs.trackers.process import TrackerProcess
from tfppo.logs.trackers.protocol import Outcome, Request, TrackedRun
from tfppo.logs.trackers.redaction import Secrets
from tfppo.logs.trackers.registry import TRACKERS

#: The slowest upload of an export that is waited for.
_BYTES_PER_SECOND = 1e6


class Tracking:
    """The trackers in the `config`'s log format. Their processes last from `start` to `close`."""

    def __init__(self, config: Config, run: TrackedRun) -> None:
        self._kinds = [TRACKERS[name] for name in TRACKERS if name in config.log_format]
        self._run, self._secrets = run, Secrets(config.as_text().values(), os.environ)
        self._processes: dict[str, TrackerProcess] = {}
        self._said: set[tuple[str, str]] = set()
        weakref.finalize(self, _close, self._processes)

    def start(self, config: Config, history: Sequence[Statistics]) -> None:
        """At the start of a `learn`. A tracker takes from the `history` the rows that it lacks."""
        for title, tracker, _ in self._kinds:
            request: Request = {"settings": self._settings(config)}
            if title not in self._processes or self._processes[title].has_ended:
                if ended := self._processes.pop(title, None):
                    ended.close()
                try:
                    self._processes[title] = TrackerProcess(tracker, self._run)
                except OSError as error:
                    _warn(f"{title} cannot be started: {error}. Training goes on without it.")
                    continue
                request["rows"] = list(map(dict, history))
            self._processes[title].send(request)

    def log(self, statistics: Statistics) -> None:
        for title, process in self._processes.items():
            process.send({"rows": [dict(statistics)]})
            if (error := process.error) and self._is_first(title, "error"):
                _warn(f"{title} is failing, and training goes on. {self._reason(error)}")

    def end(self, config: Config, outcome: Outcome, wait: bool = True) -> None:
        """At the end of a `learn`. Waits a limited time for the trackers to have everything."""
        export = self._export() if outcome == "finished" and self._processes else []
        size = sum(path.stat().st_size for folder in export for path in folder.rglob("*"))
        settings, folders = self._settings(config), list(map(str, export))
        for process in self._processes.values():
            process.send({"settings": settings, "export": folders, "outcome": outcome})
        for title, process in self._processes.items():
            if wait:
                process.wait(size / _BYTES_PER_SECOND)
            if not process.is_up_to_date:
                reason = self._reason(process.error or "It has not answered in time")
                _warn(
                    f"{title} does not have all of this run. {reason} To send the rest: "
                    f"tfppo-train --resume --log_path={self._run.directory}"
                )
            elif self._is_first(title, "location"):
                with contextlib.suppress(OSError):
                    print(f"{title}: {self._secrets.hide(process.location)}", file=sys.stderr)

    def close(self) -> None:
        _close(self._processes)

    def _settings(self, config: Config) -> Mapping[str, str]:
        return {name: self._secrets.hide(text) for name, text in stored.recorded(config).items()}

    def _export(self) -> list[Path]:
        """The newest SavedModels, unless the settings that they record hold a secret."""
        folders = saved_model.find(self._run.directory / "export")
        descriptions = filter(Path.is_file, (each / saved_model.DESCRIPTION for each in folders))
        if any(self._secrets.are_in(path.read_text(errors="replace")) for path in descriptions):
            _warn(
                "The export is not sent to the tracker, since the env_kwargs that it records seem "
                "to hold a secret. Let the environment read that from a variable or a file."
            )
            return []
        return folders

    def _reason(self, error: str) -> str:
        return f"{brief(self._secrets.hide(error), 400).rstrip('.')}."

    def _is_first(self, title: str, topic: str) -> bool:
        is_first = (title, topic) not in self._said
        self._said.add((title, topic))
        return is_first


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)


def _close(processes: dict[str, TrackerProcess]) -> None:
    while processes:
        processes.popitem()[1].close()
