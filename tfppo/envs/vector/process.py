"""Workers as processes on this machine.

They are fresh interpreters (`python -m tfppo.envs.vector.worker`), so they import neither
TensorFlow nor the user's main script.
"""

import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection

from tfppo.config.imports import python_command
from tfppo.errors import UsageError

#: A worker has one core's worth of work, and must leave the GPU's memory to the learner.
_DEFAULTS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}
#: Waking a sleeping process costs as much as a fast environment's step, so wait awake this long.
_SPIN_SECONDS = 1e-3
#: But that takes a core from a network that acts on several. So each time in a row that it was in
#: vain doubles the number of waits that are then slept through, up to this many.
_MOST_NAPS = 63


class Waiter:
    """Waits for messages, at first awake if it `spins`."""

    def __init__(self, spins: bool) -> None:
        self._spins, self._backoff, self._naps = spins, 0, 0

    def readable(self, descriptors: Iterable[int], seconds: float | None = None) -> list[int]:
        poll = select.poll()
        for descriptor in descriptors:
            poll.register(descriptor, select.POLLIN)
        milliseconds = None if seconds is None else min(1000 * seconds, 2**31 - 1)
        events = (self._spins and self._while_awake(poll)) or poll.poll(milliseconds)
        return [descriptor for descriptor, _ in events]

    def _while_awake(self, poll: "select.poll") -> list[tuple[int, int]]:
        if self._naps:
            self._naps -= 1
            return []
        awake_until = time.perf_counter() + _SPIN_SECONDS
        while not (events := poll.poll(0)):
            if time.perf_counter() >= awake_until:
                self._naps, self._backoff = self._backoff, min(2 * self._backoff + 1, _MOST_NAPS)
                return []
            os.sched_yield()
        self._backoff = 0
        return events


class Processes:
    """The `Transport` whose workers are known by their sockets' descriptors.

    Waiting awake needs a core: for each worker, and one to spare for this process. Workers that
    are `apart` lead process groups, so that whatever they have started ends with them.
    """

    def __init__(self, spare_cores: int, apart: bool) -> None:
        if os.name != "posix":
            raise UsageError("`vectorizer='process'` needs Linux or macOS. Use 'sync'.")
        self._waiter, self._workers_spin = Waiter(spare_cores > 0), spare_cores >= 0
        self._apart = apart
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        self._connections: dict[int, Connection] = {}

    def start(self) -> int:
        ours, theirs = socket.socketpair()
        from_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [theirs.fileno(), os.getpid(), int(from_main_thread), int(self._workers_spin)]
        path = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with ours, theirs:
            self.processes[ours.fileno()] = subprocess.Popen(
                [*python_command("tfppo.envs.vector.worker"), *map(str, numbers)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_DEFAULTS | os.environ | _NO_GPU | path,
                start_new_session=self._apart,
            )
            worker = ours.detach()
        self._connections[worker] = Connection(worker)
        self.send(worker, pickle.dumps([*sys.path, os.getcwd()]))
        return worker

    def send(self, worker: int, request: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # The next `receive` reports that.
            self._connections[worker].send_bytes(request)

    def ready(self, workers: list[int], seconds: float) -> list[int]:
        return self._waiter.readable(workers, seconds)

    def receive(self, worker: int) -> bytes:
        with contextlib.suppress(EOFError, OSError):
            return self._connections[worker].recv_bytes()
        try:
            status = self.processes[worker].wait(5)
        except subprocess.TimeoutExpired:
            raise EOFError("closed its connection") from None
        if status < 0:
            raise EOFError(f"died of signal {-status} ({signal.strsignal(-status)})")
        raise EOFError(f"died: it exited with status {status}")

    def stop(self, workers: list[int], seconds: float) -> None:
        for worker in workers:
            self._connections.pop(worker).close()
        deadline = time.monotonic() + seconds
        for process in map(self.processes.pop, workers):
            try:
                process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            if self._apart:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        """It holds nothing but its workers."""
