"""Starts and stops the processes of a grid, each under a supervisor."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

_SUPERVISOR = (sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py")))


class Process:
    """A command that ends when this process does, after `stop_seconds` at most."""

    def __init__(
        self, command: Sequence[str], log: BinaryIO, stop_seconds: float, cwd: Path | None = None
    ) -> None:
        # Apart from the terminal's group, a run hears Ctrl-C only once, through its supervisor.
        self._supervisor = subprocess.Popen(
            [*_SUPERVISOR, str(stop_seconds), *command],
            bufsize=0,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=os.environ | {"PYTHONIOENCODING": "utf-8:backslashreplace"},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        return None if self._supervisor.poll() is None else self.wait()

    def stop(self) -> None:
        """Asks the command to save and end."""
        self._send(b".")

    def kill(self) -> None:
        self._send(b"..")

    def wait(self) -> int:
        status = self._supervisor.wait()
        if self._supervisor.stdin:
            self._supervisor.stdin.close()
        return status

    def _send(self, message: bytes) -> None:
        if self.status() is None and self._supervisor.stdin:
            with contextlib.suppress(OSError):  # It has only just ended.
                self._supervisor.stdin.write(message)
