"""The side of a job that runs in its own process."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import warnings
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from tfppo.config import imports
from tfppo.config.settings import SETTINGS
from tfppo.errors import with_flags
from tfppo.jobs.protocol import Job, JobFailed, Result

_OUTPUT_BYTES = 2**22
#: Held while a job runs.
_busy = threading.Lock()
#: For a job that may be pre-empted, a path at which its next attempt will look.
checkpoint: Path | None = None


def start(lifeline: Connection, pids: Connection, orphan_seconds: float, safe_path: str) -> None:
    """Prepares a new process to end, with its children, when the other end of `lifeline` closes.

    The system closes that however the parent ends, so this holds after SIGKILL too.
    """
    imports.owns_process = True
    warnings.formatwarning = lambda text, *_, **__: f"warning: {with_flags(str(text), SETTINGS)}\n"
    if not safe_path:  # It was set only for the start of this interpreter.
        del os.environ["PYTHONSAFEPATH"]
    signal.signal(signal.SIGTERM, _exit_once)
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        os.setsid()  # Its children are then one group, which hears Ctrl-C only from the parent.
    if sys.platform == "linux" and not orphan_seconds:
        import fcntl

        # The kernel does the killing, even while native code keeps Python's threads from running.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=_follow, args=(lifeline, orphan_seconds), daemon=True).start()
    pids.send(os.getpid())


def run(job: Job[Result]) -> Result:
    with _busy:
        if job.log:
            with job.log.open("ab") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
        try:
            return job.function()
        except SystemExit as error:
            raise JobFailed(f"Its process ended with exit status {error.code}.") from None
        finally:
            with contextlib.suppress(OSError):
                sys.stdout.flush()


def run_program(command: Sequence[str], log: Path) -> str:
    """From within a job, runs `command` into `log` and returns the end of what it printed.

    If the job is told to stop, the program is too, and is waited for.
    """
    with log.open("a+b", buffering=0) as output:
        output.write(f"$ {shlex.join(command)}\n".encode(errors="replace"))
        first = output.tell()
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | {"PYTHONIOENCODING": "utf-8:backslashreplace"},
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        except (FileNotFoundError, PermissionError) as error:
            raise JobFailed(f"Cannot start {command[0]}: {error.strerror}.") from None
        try:
            while process.poll() is None:  # On Windows, no signal ends a wait without a limit.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
        finally:
            process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))
            status = process.wait()
        output.seek(max(first, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
        text = output.read().decode(errors="replace")
    if status < 0:
        raise JobFailed(f"Killed by signal {-status}.")
    if status:
        errors = re.findall(r"^error: (.*)", text, re.MULTILINE)
        last_line = text.strip().rpartition("\n")[2]
        raise JobFailed((errors[-1] if errors else f"Exit status {status}. {last_line}").strip())
    return text


def kill_with_children(pid: int) -> None:
    """`pid` is a process that has called `start`."""
    with contextlib.suppress(ProcessLookupError, PermissionError, psutil.Error):  # All have ended.
        if sys.platform == "win32":
            for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
                process.kill()
        else:
            os.killpg(pid, signal.SIGKILL)


def _follow(lifeline: Connection, seconds: float) -> None:
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv_bytes()  # Nothing is ever sent.
    if _busy.locked():
        signal.raise_signal(signal.SIGTERM)
        _busy.acquire(timeout=seconds)
    kill_with_children(os.getpid())


def _exit_once(number: int, frame: object) -> None:
    """A scheduler may signal every process, and a second signal must not cut the saving short."""
    signal.signal(number, lambda *_: None)
    sys.exit(128 + number)
