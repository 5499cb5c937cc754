"""A tracker's process: takes requests from its input, and tries until the tracker has them.

Its arguments are the tracker's `module:Class`, the run's id and the run's directory.
"""

import contextlib
import json
import math
import os
import pkgutil
import signal
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

import psutil

from tfppo.logs.trackers.protocol import STEP, Reply, Request, Row, TrackedRun, Tracker

#: Seconds between deliveries, so that rows go in batches. It doubles after each failure.
_PAUSE, _LONGEST_PAUSE = 2.0, 120.0
#: How long this process has to end the tracked run, once the training process has died.
_SECONDS_ALONE = 20.0


class Inbox:
    """The requests that have come, and that nobody has taken yet."""

    def __init__(self) -> None:
        self._requests: list[Request] = []
        self._changed = threading.Condition()
        self.closed = False

    def fill(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            with self._changed, contextlib.suppress(ValueError):  # A kill can cut a line short.
                self._requests.append(json.loads(line))
                self._changed.notify()
        with self._changed:
            self.closed = True
            self._changed.notify()

    def take(self, pause: float) -> tuple[list[Request], bool]:
        """What has come after the `pause`, which an ending cuts short, and whether that is all."""
        with self._changed:
            self._changed.wait_for(self._has_an_ending, pause)
            taken, self._requests = self._requests, []
            return taken, self.closed

    def _has_an_ending(self) -> bool:
        return self.closed or any("outcome" in request for request in self._requests)


class Uploader:
    """Turns requests into calls of a tracker. Giving it the same ones again repeats no row."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._last_step, self._location = tracker, -1, ""
        self._is_open = False

    def serve(self, inbox: Inbox, replies: TextIO) -> None:
        pending: list[Request] = []
        count, pause, closed = 0, 0.0, False
        while not closed:
            taken, closed = inbox.take(pause)
            pending += taken
            count += len(taken)
            if closed and ("outcome" not in pending[-1] if pending else self._is_open):
                pending.append({"outcome": "failed"})  # The training process was killed.
            try:
                self._deliver(pending)
            except Exception as error:
                self._is_open, pause = False, min(2 * max(pause, _PAUSE), _LONGEST_PAUSE)
                reply(replies, {"tried": count, "error": _describe(error)})
                continue
            if pending:
                reply(replies, {"tried": count, "location": self._location})
            pending, pause = [], _PAUSE

    def _deliver(self, requests: Sequence[Request]) -> None:
        if not requests:
            return
        tracker = self._tracker
        if not self._is_open:
            self._last_step = tracker.open()
            self._is_open, self._location = True, tracker.location()
        for settings in (request["settings"] for request in requests if "settings" in request):
            tracker.log_settings(settings)
        if rows := [row for row in _rows(requests) if row.step > self._last_step]:
            tracker.log_rows(rows)
            self._last_step = rows[-1].step
        if exports := [request["export"] for request in requests if request.get("export")]:
            tracker.log_export([Path(folder) for folder in exports[-1]])
        if outcome := requests[-1].get("outcome"):
            self._is_open = False
            tracker.close(outcome)


def reply(replies: TextIO, message: Reply) -> None:
    with contextlib.suppress(OSError):  # The training process may have died.
        print(json.dumps(message), file=replies, flush=True)


def kill_with_children(pid: int) -> None:
    """W&B's client starts a service in a session of its own."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        for each in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.Error):
                each.kill()


def _rows(requests: Iterable[Request]) -> Iterable[Row]:
    for request in requests:
        for row in request.get("rows", ()):
            finite = {name: value for name, value in row.items() if math.isfinite(value)}
            yield Row(int(row[STEP]), request["time"], finite)


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _listen(inbox: Inbox, requests: Iterable[bytes]) -> None:
    inbox.fill(requests)
    time.sleep(_SECONDS_ALONE)
    kill_with_children(os.getpid())


def main(tracker: str, run_id: str, directory: str) -> None:
    # A scheduler signals every process of a job. This one ends when its input does.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # The client gets no terminal, so it cannot ask for a login or print among the replies.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    inbox = Inbox()
    threading.Thread(target=_listen, args=(inbox, requests), daemon=True).start()
    try:
        loaded = pkgutil.resolve_name(tracker)(TrackedRun(run_id, Path(directory)))
    except Exception as error:
        reply(replies, {"tried": 0, "error": _describe(error)})
        return
    reply(replies, {"tried": 0})
    Uploader(loaded).serve(inbox, replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
