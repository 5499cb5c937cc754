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
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from tfppo.logs.trackers.protocol import STEP, Outcome, TrackedRun, Tracker

#: How long this process has to end the tracked run, once the training process has gone.
_SECONDS_ALONE = 20.0


class Request(TypedDict, total=False):
    """What a tracker is to get. One that has an `outcome` ends a `learn`."""

    settings: dict[str, str]
    rows: list[dict[str, float]]
    export: list[str]
    outcome: Outcome


class Client:
    """Turns requests into calls of a tracker. Giving it the same one again repeats no row."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        #: None until the run is open, and after a failure.
        self.last_step: float | None = None

    def answer(self, request: Request) -> dict[str, str]:
        try:
            self._deliver(request)
        except Exception as error:
            self.last_step = None
            return {"error": f"{type(error).__name__}: {error}"}
        return {"location": self._tracker.location}

    def _deliver(self, request: Request) -> None:
        if self.last_step is None:
            self.last_step = self._tracker.open()
        if "settings" in request:
            self._tracker.log_settings(request["settings"])
        if rows := [row for row in request.get("rows", ()) if row[STEP] > self.last_step]:
            self._tracker.log_rows([{k: v for k, v in x.items() if math.isfinite(v)} for x in rows])
            self.last_step = rows[-1][STEP]
        if request.get("export"):
            self._tracker.log_export([Path(folder) for folder in request["export"]])
        if "outcome" in request:
            self.last_step = None
            self._tracker.close(request["outcome"])


def _listen(lines: Iterable[str], inbox: queue.SimpleQueue[str]) -> None:
    for line in lines:
        inbox.put(line)
    inbox.put("")
    time.sleep(_SECONDS_ALONE)
    os._exit(1)


def main(tracker: str, run_id: str, directory: str) -> None:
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
        client = Client(pkgutil.resolve_name(tracker)(TrackedRun(run_id, Path(directory))))
    except Exception as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=answers, flush=True)
        return
    try:
        print("{}", file=answers, flush=True)
        for line in iter(inbox.get, ""):
            print(json.dumps(client.answer(json.loads(line))), file=answers, flush=True)
    finally:
        if client.last_step is not None:  # The training process was killed.
            client.answer({"outcome": "failed"})


if __name__ == "__main__":
    main(*sys.argv[1:])
