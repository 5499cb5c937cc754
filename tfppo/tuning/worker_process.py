"""A `Worker` that trains in a process of its own, and replaces that process if it dies."""

import contextlib
import dataclasses
import json
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import BinaryIO

from tfppo.compare.processes import Process
from tfppo.config.imports import python_command
from tfppo.tuning.worker import Outcome, Point, Task

#: How long a process gets to close its environments.
_STOP_SECONDS = 10.0
#: TensorFlow fixes these when it starts, so a run with other values needs another process.
_FIXED_AT_START = ("threads", "deterministic_ops")


class ProcessWorker:
    """The process starts with the first run, and prints to `log`.

    Unless it is `reusable`, each run gets a new one. A run fails after `timeout` seconds.
    """

    def __init__(
        self,
        log: BinaryIO,
        timeout: float | None = None,
        reusable: bool = True,
        command: Sequence[str] = (),
    ) -> None:
        self._log, self._timeout, self._reusable = log, timeout, reusable
        self._command = command or python_command("tfppo.tuning.worker_main")
        self._process: Process | None = None
        self._connection: Connection | None = None
        self._folder = contextlib.ExitStack()
        self._task: Task | None = None
        self._address, self._started = "", 0.0
        self._fixed: list[str | None] = []

    def start(self, task: Task) -> None:
        fixed = [task.settings.get(name) for name in _FIXED_AT_START]
        if self._process and (fixed != self._fixed or self._process.status() is not None):
            self.close()
        self._task, self._fixed, self._started = task, fixed, time.monotonic()
        if self._process:
            self._send(dataclasses.asdict(task))
            return
        folder = Path(self._folder.enter_context(tempfile.TemporaryDirectory(prefix="tfppo-")))
        on_windows = sys.platform == "win32"
        self._address = rf"\\.\pipe\{folder.name}" if on_windows else str(folder / "worker")
        self._process = Process([*self._command, self._address], self._log, _STOP_SECONDS)

    def poll(self) -> Point | Outcome | None:
        assert self._process, "Only a worker that has a run is polled."
        ended = self._process.status() is not None  # First, so that no last message is missed.
        if not self._connection:
            self._connect()
        try:
            if self._connection and self._connection.poll():
                return self._receive(self._connection)
        except (EOFError, OSError):
            ended = True
        if ended:
            self._task = None
            return Outcome("failed", cause=_cause_of_death(self._end()))
        if self._timeout and time.monotonic() - self._started > self._timeout:
            self.close()
            return Outcome("failed", cause=f"It ran past --trial_timeout={self._timeout:g}.")
        return None

    def answer(self, go_on: bool) -> None:
        self._send(go_on)

    def close(self) -> None:
        if self._process:
            self._end()

    def _connect(self) -> None:
        assert self._task
        with contextlib.suppress(OSError):  # The process is not listening yet.
            self._connection = Client(self._address)
            self._send(dataclasses.asdict(self._task))

    def _send(self, message: object) -> None:
        assert self._connection
        with contextlib.suppress(OSError):  # The process has died, as the next poll will say.
            self._connection.send_bytes(json.dumps(message).encode())

    def _receive(self, connection: Connection) -> Point | Outcome:
        message = json.loads(connection.recv_bytes())
        self._folder.close()
        if "point" in message:
            return Point(**message["point"])
        outcome, self._task = Outcome(**message["outcome"]), None
        if outcome.spent or not self._reusable:
            self.close()
        return outcome

    def _end(self) -> int:
        """Ends the process and returns its status. An idle one first gets time to leave."""
        process, connection, busy = self._process, self._connection, self._task is not None
        assert process
        self._process = self._connection = self._task = None
        try:
            if connection:
                connection.close()
            deadline = time.monotonic() + (0 if busy else _STOP_SECONDS)
            while process.status() is None and time.monotonic() < deadline:
                time.sleep(0.02)
            process.stop()
            return process.wait()
        finally:  # Only a second interruption leaves it alive.
            process.kill()
            self._folder.close()


def _cause_of_death(status: int) -> str:
    """The supervisor gives a signal as 128 plus its number."""
    names = {128 + number.value: number.name for number in signal.Signals}
    if status in names:
        return f"Its process was killed by {names[status]}."
    return f"Its process ended with exit status {status}."
