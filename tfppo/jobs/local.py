"""Runs jobs on this machine, in processes that loky spawns."""

import contextlib
import multiprocessing.resource_tracker
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent import futures

import loky.backend.resource_tracker
from loky.process_executor import TerminatedWorkerError

from tfppo import resources
from tfppo.config import imports
from tfppo.jobs import worker
from tfppo.jobs.protocol import Job, JobFailed, Result
from tfppo.signals import stop_signals

#: How long a process without a job gets to run its exit handlers.
_EXIT_SECONDS = 10.0


class LocalExecutor:
    """An `Executor`. If this process is killed, its jobs get `orphan_seconds` to save.

    Each slot is a thread with a pool of one process, so that a crash fails only one job.
    """

    def __init__(self, slots: int, orphan_seconds: float = 0.0) -> None:
        self.slots, self._orphan_seconds = slots, orphan_seconds
        self._threads = futures.ThreadPoolExecutor(slots)
        self._futures: list[futures.Future] = []
        self._processes: dict[int, _Process] = {}  # By thread.
        self._lock, self._stopped = threading.Lock(), False
        if imports.owns_process and sys.platform != "win32":
            _start_resource_trackers()

    def cores_each(self, jobs: int) -> int:
        return max(1, resources.cores() // max(1, min(self.slots, jobs)))

    def submit(self, job: Job[Result]) -> futures.Future[Result]:
        self._futures.append(self._threads.submit(self._run, job))
        return self._futures[-1]

    def stop(self, seconds: float | None) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._stopped = True
        try:
            for process in self._processes.values():
                process.interrupt()
            if not futures.wait([x for x in self._futures if x.running()], seconds).not_done:
                for process in self._processes.values():
                    process.close()
        finally:  # Also on a second Ctrl-C.
            for process in self._processes.values():
                process.kill()
            self._threads.shutdown()

    def _run(self, job: Job[Result]) -> Result:
        process = self._processes.get(threading.get_ident())
        if process and process.reuse != (job.reuse, job.environment):
            process.close()
        with self._lock:
            if self._stopped:
                raise futures.CancelledError
            if process is None or process.ended:
                process = _Process(job, self._orphan_seconds)
                self._processes[threading.get_ident()] = process
            future = process.submit(job)
        if futures.wait([future], job.timeout).not_done:
            process.kill()
            raise JobFailed(f"It ran past its limit of {job.timeout:g} seconds.")
        if job.reuse is None or future.exception():
            process.close()
        if isinstance(error := future.exception(), TerminatedWorkerError):
            found = re.search(r"\{(SIG\w+)\(-(\d+)\)\}", str(error))
            how = f"died of signal {found[2]} ({found[1]})" if found else "ended without a result"
            raise JobFailed(f"Its process {how}.")
        return future.result()


@contextlib.contextmanager
def signals_as_exits() -> Iterator[None]:
    """For commands: SIGTERM and a closed terminal unwind as Ctrl-C does, to reach `stop`."""

    def leave(number: int, frame: object) -> None:
        if hasattr(signal, "SIGHUP") and signal.SIGHUP in usual:
            signal.signal(signal.SIGHUP, lambda *_: None)  # A closing terminal sends it twice.
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    usual = {number: signal.signal(number, leave) for number in stop_signals()}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


class _Process:
    """A process for jobs like `job`. loky replaces it between two if its memory keeps growing."""

    def __init__(self, job: Job, orphan_seconds: float) -> None:
        self.reuse, self.ended = (job.reuse, job.environment), False
        theirs, self._lifeline = multiprocessing.Pipe(duplex=False)
        self._pids, pids = multiprocessing.Pipe(duplex=False)
        self._pid, self._lock = 0, threading.Lock()
        self._future: futures.Future | None = None
        self._pool = loky.ProcessPoolExecutor(
            max_workers=1,
            initializer=worker.start,
            initargs=(theirs, pids, orphan_seconds, os.environ.get("PYTHONSAFEPATH", "")),
            # No file in the working directory is to stand in for a library.
            env={**job.environment, "PYTHONSAFEPATH": "1"},
        )

    def submit(self, job: Job[Result]) -> futures.Future[Result]:
        self._future = future = self._pool.submit(worker.run, job)
        return future

    def interrupt(self) -> None:
        """Asks its job to stop, if it has one."""
        with self._lock:
            if self.ended or self._future is None or self._future.done():
                return
            if sys.platform == "win32" or not self._current_pid():
                self._lifeline.close()
            else:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGTERM)

    def close(self) -> None:
        """Lets an idle process exit, and kills what it leaves behind."""
        deadline = threading.Timer(_EXIT_SECONDS, self.kill)
        deadline.start()
        try:
            self._pool.shutdown()
        finally:
            deadline.cancel()
            self.kill()

    def kill(self) -> None:
        with self._lock:
            if not self.ended:
                self.ended = True
                self._lifeline.close()
                if self._current_pid():
                    worker.kill_with_children(self._pid)

    def _current_pid(self) -> int:
        """0 while the process is starting."""
        with contextlib.suppress(EOFError, OSError):
            while self._pids.poll():
                self._pid = self._pids.recv()
        return self._pid


def _start_resource_trackers() -> None:
    """Left to loky, these helpers would start where a user's `random.py` could stand in."""
    here = os.getcwd()
    os.chdir(os.sep)
    try:
        multiprocessing.resource_tracker.ensure_running()
        loky.backend.resource_tracker.ensure_running()
    finally:
        os.chdir(here)
