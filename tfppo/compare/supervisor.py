"""Runs one command for a grid, and ends it and its children when the grid stops or dies.

    python -I -S supervisor.py SECONDS COMMAND...

The grid holds the other end of standard input. A byte there, or the pipe's end, asks the command to
stop and gives it SECONDS to save. A second byte kills it at once. The system closes the pipe
however the grid ends, so this holds after SIGKILL too. To start quickly, it does without tfppo.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

_POLL_SECONDS = 0.05
_SET_PARENT_DEATH_SIGNAL = 1


def main(seconds: float, command: list[str]) -> int:
    requests: list[float] = []  # When each request to stop came.
    for name in ("SIGTERM", "SIGINT", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: requests.append(time.monotonic()))
    grid = os.getppid()
    try:
        process = _start(command)
    except OSError as error:
        print(f"error: Cannot start {command[0]}: {error.strerror}.", flush=True)
        return 1
    kill = threading.Event()
    threading.Thread(target=_listen, args=(requests, kill), daemon=True).start()
    try:
        # A fork of the grid could keep the pipe open, hence the look at the parent.
        while not requests and os.getppid() == grid and _is_running(process):
            pass
        if process.poll() is None:
            _ask_to_stop(process)
        deadline = time.monotonic() + seconds
        while not kill.is_set() and time.monotonic() < deadline and _is_running(process):
            pass
    finally:
        _kill_all(process)
    status = process.wait()
    if status < 0:
        print(f"\nerror: Killed by signal {-status}.", flush=True)
    return 128 - status if status < 0 else status


def _listen(requests: list[float], kill: threading.Event) -> None:
    os.read(0, 1)
    requests.append(time.monotonic())
    if os.read(0, 1):
        kill.set()


def _is_running(process: "subprocess.Popen[bytes]") -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_POLL_SECONDS)
    return process.returncode is None


def _start(command: list[str]) -> "subprocess.Popen[bytes]":
    """In a process group of its own, so that its children can be found."""
    if sys.platform == "win32":
        group = subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, creationflags=group)
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, start_new_session=True, preexec_fn=_die_with_parent
    )


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL))


def _ask_to_stop(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        with contextlib.suppress(OSError):  # Without a console, there is no way to ask.
            process.send_signal(signal.CTRL_BREAK_EVENT)
    else:
        process.terminate()


def _kill_all(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):  # All have ended.
            os.killpg(process.pid, signal.SIGKILL)
    elif process.poll() is None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), sys.argv[2:]))
