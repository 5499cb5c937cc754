"""A thread that delivers a run to a tracker, so that training never waits for one."""

import contextlib
import json
import math
import os
import queue
import subprocess
import sys
import threading
import time

from tfppo.config.imports import python_command
from tfppo.logs.trackers import client
from tfppo.logs.trackers.client import Request
from tfppo.logs.trackers.protocol import TrackedRun

#: Seconds that `wait` allows for loading the client, and for one request.
LOADING_SECONDS, PATIENCE_SECONDS = 60.0, 20.0
_EXIT_SECONDS = 3.0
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
    """Serves the `tracker`, a `module:Class`. What fails goes again with the next request."""

    def __init__(self, tracker: str, run: TrackedRun) -> None:
        self._command = [*python_command(client.__name__), tracker, run.id, str(run.directory)]
        self._client: subprocess.Popen[str] | None = None
        #: Why the latest attempt failed, if it did, and where the run is once it has been opened.
        self.error = self.location = ""
        self._queue: queue.SimpleQueue[tuple[Request, float]] = queue.SimpleQueue()
        self._sent = self._tried = 0
        self._deadline, self._closed, self._hurry = math.inf, False, threading.Event()
        threading.Thread(target=self._work, daemon=True).start()

    def send(self, request: Request, seconds: float = 0) -> None:
        """Returns at once. A large request may take that many more `seconds`."""
        self._sent += 1
        self._queue.put((request, seconds))

    def wait(self) -> bool:
        """Waits until all has been tried, or an answer is overdue. Returns whether all arrived."""
        self._hurry.set()
        while self._tried < self._sent and time.monotonic() < self._deadline:
            time.sleep(0.02)
        self._hurry.clear()
        return self._tried == self._sent and not self.error

    def close(self) -> None:
        """Ends the client. What has not arrived by now is dropped."""
        self._closed, is_busy, process = True, self._tried < self._sent, self._client
        self._hurry.set()
        self.send({})
        if process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0 if is_busy else _EXIT_SECONDS)
            process.kill()
            process.wait()

    def _work(self) -> None:
        pending: Request = {}
        while not self._closed:
            taken = [self._queue.get()]
            taken += [self._queue.get() for _ in range(self._queue.qsize())]
            for request, _ in taken:
                rows = pending.get("rows", [])
                rows += request.get("rows", [])
                pending.pop("outcome", None)  # Another `learn` has begun.
                pending = {**pending, **request, "rows": rows}
            answer = self._attempt(pending, sum(seconds for _, seconds in taken))
            self.error = answer.get("error", "")
            if not self.error:
                self.location, pending = answer["location"], {}
            self._deadline = math.inf
            self._tried += len(taken)
            self._hurry.wait(_PAUSE_AFTER_FAILURE if self.error else _PAUSE)
        self._end_client()

    def _attempt(self, request: Request, seconds: float) -> dict[str, str]:
        try:
            if self._client is None and not self._closed:
                path = {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))}
                self._client = subprocess.Popen(
                    self._command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=_VARIABLES | os.environ | path,
                    text=True,
                    start_new_session=True,
                )
                if failure := self._exchange("", LOADING_SECONDS):
                    self._end_client()
                    return failure
            return self._exchange(f"{json.dumps(request)}\n", PATIENCE_SECONDS + seconds)
        except (OSError, ValueError) as error:
            self._end_client()
            return {"error": str(error)}

    def _exchange(self, line: str, seconds: float) -> dict[str, str]:
        self._deadline = time.monotonic() + seconds
        if not self._closed and self._client and self._client.stdin and self._client.stdout:
            print(line, end="", file=self._client.stdin, flush=True)
            for answer in self._client.stdout:
                if answer.startswith("{"):  # Python's start-up files may print too.
                    return dict(json.loads(answer))
        raise OSError("Its process has ended")

    def _end_client(self) -> None:
        process, self._client = self._client, None
        if process:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                process.communicate(timeout=_EXIT_SECONDS)  # It exits when its input ends.
            process.kill()
