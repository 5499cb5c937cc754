"""The training process's end of a tracker: sending never waits, and waiting has a limit."""

import collections
import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from typing import IO

from tfppo.config.imports import python_command
from tfppo.logs.trackers import uploader
from tfppo.logs.trackers.protocol import Reply, Request, TrackedRun

#: Seconds that a tracker has to load its client, and then to take a request.
LOADING_SECONDS, PATIENCE_SECONDS = 60.0, 20.0
_EXIT_SECONDS = 3.0


class TrackerProcess:
    """Starts the process that serves the `tracker`, a `module:Class`."""

    def __init__(self, tracker: str, run: TrackedRun) -> None:
        self._process = subprocess.Popen(
            [*python_command(uploader.__name__), tracker, run.id, str(run.directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        #: Why the latest attempt failed, if it did, and where the run is once it has been opened.
        self.error = self.location = ""
        self.has_ended = False
        self._outbox: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._changed = threading.Condition()
        #: When each request was sent that has not been tried yet, and the count of the others.
        self._untried: collections.deque[float] = collections.deque()
        self._tried = 0
        self._started, self._loaded = time.monotonic(), 0.0
        for work, pipe in [(self._write, self._process.stdin), (self._read, self._process.stdout)]:
            threading.Thread(target=work, args=(pipe,), daemon=True).start()

    @property
    def is_up_to_date(self) -> bool:
        return not (self._untried or self.error)

    def send(self, request: Request) -> None:
        with self._changed:
            self._untried.append(time.monotonic())
        self._outbox.put({**request, "time": time.time()})

    def wait(self, more_seconds: float = 0) -> None:
        """Until every request has been tried, or the oldest has waited for too long.

        So a tracker that has been silent during training is not waited for at the end. The last
        request gets `more_seconds`, once all before it are through.
        """
        with self._changed:
            while self._untried and not self.has_ended:
                deadline = self._started + LOADING_SECONDS
                if self._loaded:
                    deadline = max(self._untried[0], self._loaded) + PATIENCE_SECONDS
                    deadline += more_seconds if len(self._untried) == 1 and not self.error else 0
                if (left := deadline - time.monotonic()) <= 0:
                    return
                self._changed.wait(left)

    def close(self) -> None:
        """Ends the process. What has not arrived by now is dropped."""
        self._outbox.put(None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS if self.is_up_to_date else 0)
        if self._process.poll() is None:
            uploader.kill_with_children(self._process.pid)
            self._process.wait()

    def _write(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:
            for request in iter(self._outbox.get, None):
                pipe.write(f"{json.dumps(request)}\n".encode())
                pipe.flush()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                with contextlib.suppress(ValueError):  # Python's start-up files may print too.
                    self._take(json.loads(line))
        with self._changed:
            self.has_ended = True
            self.error = self.error or "Its process has ended"
            self._changed.notify()

    def _take(self, reply: Reply) -> None:
        with self._changed:
            self._loaded = self._loaded or time.monotonic()
            self.error = reply.get("error", "")
            self.location = reply.get("location", self.location)
            for _ in range(reply["tried"] - self._tried):
                self._untried.popleft()
            self._tried = reply["tried"]
            self._changed.notify()
