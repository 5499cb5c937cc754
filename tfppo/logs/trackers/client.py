"""Runs a tracker's client library, and answers each line of JSON on its input with one line.

The libraries get a process of their own, since only environment variables turn their telemetry
off, and W&B's replaces `sys.exit`, changes `os.environ` and waits for its server at exit.
"""

import json
import math
import os
import pkgutil
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

#: The column of a row that is its step.
STEP = "misc/total_timesteps"
#: How long this process has to end the tracked run, once the training process has gone.
_SECONDS_ALONE = 20.0


class Tracker(Protocol):
    """It is made from a run's id and directory. What raises is tried again, from `open` on."""

    #: Where a user finds the open run.
    location: str

    def open(self) -> int:
        """Finds the run or creates it. Returns the last step that it has, or -1."""

    def log_settings(self, settings: Mapping[str, str]) -> None:
        """Records the settings, as the text of their flags. They may differ from earlier ones."""

    def log_rows(self, rows: Sequence[dict[str, float]]) -> None:
        """Records rows of finite numbers, whose steps increase and are beyond those that it has."""

    def log_export(self, folders: Sequence[Path]) -> None:
        """Stores the SavedModel of each policy. They lie in the run's directory."""

    def close(self, outcome: str) -> None:
        """Ends the run as `finished`, `stopped` or `failed`, once all of it has arrived."""


class Client:
    """Turns requests into calls of the `tracker`, a `module:Class`. No row goes to it twice."""

    def __init__(self, tracker: str, run_id: str, directory: str) -> None:
        self._name, self._run = tracker, (run_id, Path(directory))
        self._tracker: Tracker | None = None
        #: None until the run is open, and after a failure.
        self.last_step: float | None = None
        self._settings = None

    def answer(self, request: Mapping[str, Any]) -> dict[str, str]:
        """It may have `settings`, `rows`, an `export` and an `outcome`. An empty one only loads."""
        try:
            self._tracker = tracker = self._tracker or pkgutil.resolve_name(self._name)(*self._run)
            if request:
                self._deliver(tracker, request)
        except Exception as error:
            self.last_step = None
            return {"error": f"{type(error).__name__}: {error}"}
        return {"location": tracker.location}

    def _deliver(self, tracker: Tracker, request: Mapping[str, Any]) -> None:
        if self.last_step is None:
            self.last_step, self._settings = tracker.open(), None
        if request.get("settings", self._settings) != self._settings:
            tracker.log_settings(request["settings"])
            self._settings = request["settings"]
        if rows := [row for row in request.get("rows", ()) if row[STEP] > self.last_step]:
            tracker.log_rows([{k: x for k, x in row.items() if math.isfinite(x)} for row in rows])
            self.last_step = rows[-1][STEP]
        if request.get("export"):
            tracker.log_export([Path(folder) for folder in request["export"]])
        if "outcome" in request:
            self.last_step = None
            tracker.close(request["outcome"])


def _listen(lines: Iterable[str], inbox: queue.SimpleQueue[str]) -> None:
    for line in lines:
        inbox.put(line)
    inbox.put("")
    time.sleep(_SECONDS_ALONE)
    os._exit(1)


def main(client: Client) -> None:
    # A scheduler signals every process of a job. This one ends when its input does.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # The library can neither ask for a login nor print among the answers.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    inbox: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    try:
        for line in iter(inbox.get, ""):
            print(json.dumps(client.answer(json.loads(line))), file=answers, flush=True)
    finally:
        if client.last_step is not None:  # The training process was killed.
            client.answer({"outcome": "failed"})


if __name__ == "__main__":
    main(Client(*sys.argv[1:]))
