"""Sends a run to a tracker's client from a thread, so that training never waits for one."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfppo.config.imports import python_command

#: Seconds that `wait` allows for loading the client, and for one request.
LOADING_SECONDS, PATIENCE_SECONDS = 60.0, 20.0
_EXIT_SECONDS, _ROWS_PER_SECOND = 3.0, 50
#: Seconds between requests, so that rows go in batches, and after one that failed.
_PAUSE, _PAUSE_AFTER_FAILURE = 2.0, 30.0
#: The client's environment, where the user's says nothing else.
_VARIABLES = {
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "WANDB_ERROR_REPORTING": "false",
}


class Uploader:
    """Serves the `tracker`, a `module:Class`, with one request at a time."""

    def __init__(self, tracker: str, run_id: str, directory: Path) -> None:
        client = python_command("tfppo.logs.trackers.client")
        self._command = [*client, tracker, run_id, str(directory)]
        self._process: subprocess.Popen[str] | None = None
        self._thread = threading.Thread()
        #: Why the latest request failed, if it did, and where the run is once it has been opened.
        self.error = self.location = ""
        self._arrived, self._deadline, self._pause_ends = 0, 0.0, 0.0

    @property
    def is_ready(self) -> bool:
        return not self._thread.is_alive() and time.monotonic() >= self._pause_ends

    def send(self, request: Mapping, history: Sequence[Mapping], seconds: float = 0) -> None:
        """Adds the rows that have not arrived. A large request may take some more `seconds`."""
        rows = [dict(row) for row in history[self._arrived :]]
        seconds += PATIENCE_SECONDS + len(rows) / _ROWS_PER_SECOND
        self._deadline = time.monotonic() + LOADING_SECONDS
        arguments = {**request, "rows": rows}, seconds
        self._thread = threading.Thread(target=self._deliver, args=arguments, daemon=True)
        self._thread.start()

    def wait(self) -> bool:
        """Waits for the answer until it is overdue, and returns whether it came."""
        while self._thread.is_alive() and time.monotonic() < self._deadline:
            self._thread.join(0.1)
        return not self._thread.is_alive()

    def close(self) -> None:
        """Ends the client. What has not arrived by now is dropped."""
        if (process := self._process) and self._thread.is_alive():
            process.kill()
            self._thread.join(_EXIT_SECONDS)
        self._end_client()

    def _deliver(self, request: Mapping, seconds: float) -> None:
        try:
            if self._process is None:
                path = {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=_VARIABLES | os.environ | path,
                    text=True,
                    start_new_session=True,
                )
                self._ask({})
            self._deadline = time.monotonic() + seconds
            answer = self._ask(request)
        except (OSError, ValueError) as error:
            self._end_client()
            answer = {"error": str(error)}
        self.error, self.location = answer.get("error", ""), answer.get("location", "")
        self._arrived += 0 if self.error else len(request["rows"])
        self._pause_ends = time.monotonic() + (_PAUSE_AFTER_FAILURE if self.error else _PAUSE)

    def _ask(self, request: Mapping) -> dict[str, str]:
        if (process := self._process) and process.stdout:
            print(json.dumps(request), file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith("{"):  # Python's start-up files may print too.
                    return dict(json.loads(line))
        raise OSError("Its process has ended")

    def _end_client(self) -> None:
        """It may take rows with it that it has not stored, so the next one is offered them all."""
        process, self._process, self._arrived = self._process, None, 0
        if process:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                process.communicate(timeout=_EXIT_SECONDS)  # It exits when its input ends.
            process.kill()
            process.wait()
