"""What the executors for clusters share. On its node, a job runs under a `LocalExecutor`."""

import abc
import contextlib
import dataclasses
import functools
import os
import signal
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

import filelock

from tfppo.config import imports
from tfppo.errors import UsageError
from tfppo.jobs import worker
from tfppo.jobs.local import LocalExecutor
from tfppo.jobs.protocol import Allotment, Job, JobFailed, Result
from tfppo.storage import files

#: A job's result and its error, or None if it was pre-empted.
Outcome = tuple[Any, BaseException | None] | None
POLL_SECONDS = 0.2
_MOST_ATTEMPTS = 100


class RemoteExecutor(abc.ABC):
    """An `Executor` whose nodes share the directory `out`. A pre-empted job is started again."""

    #: The caller's environment variables, unless the cluster passes them on by itself.
    _variables: Mapping[str, str] = {}

    def __init__(self, slots: int, out: Path, allotment: Allotment) -> None:
        self.slots, self._allotment = slots, allotment
        self._threads = futures.ThreadPoolExecutor(slots)
        self._futures: list[futures.Future] = []
        self._stopping, self._killing = threading.Event(), threading.Event()
        self._closing = contextlib.ExitStack()
        with files.storing(out):
            out.mkdir(parents=True, exist_ok=True)
            folder = tempfile.TemporaryDirectory("", ".jobs-", out, ignore_cleanup_errors=True)
        self._folder = Path(self._closing.enter_context(folder)).absolute()

    def cores_each(self, jobs: int) -> int:
        return self._allotment.cores

    def submit(self, job: Job[Result]) -> futures.Future[Result]:
        self._futures.append(self._threads.submit(self._run, job))
        return self._futures[-1]

    def stop(self, seconds: float | None) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._stopping.set()
        try:
            futures.wait([each for each in self._futures if each.running()], seconds)
        finally:  # Also on a second Ctrl-C.
            self._killing.set()
            self._threads.shutdown()
            self._closing.close()

    @abc.abstractmethod
    def _attempt(self, work: Callable[[], Outcome]) -> Outcome:
        """Calls `work` on a node. Signals it on `_stopping`, and stops waiting on `_killing`."""

    def _run(self, job: Job[Result]) -> Result:
        place = self._folder / f"{uuid.uuid4().hex}.lock", os.getcwd(), sys.path, self._variables
        work = functools.partial(_supervise, job, self._allotment.stop_seconds, *place)
        for _ in range(_MOST_ATTEMPTS):
            if outcome := self._attempt(work):
                result, error = outcome
                if error:
                    raise error
                return result
            if self._stopping.is_set():
                raise futures.CancelledError
        raise JobFailed(f"It was pre-empted {_MOST_ATTEMPTS} times.")


def _supervise(
    job: Job, stop_seconds: float, lock: Path, here: str, path: list[str], variables: Mapping
) -> Outcome:
    """Runs `job` as if where it came from. A signal gives it time to save."""
    if not (lock.parent.is_dir() and os.path.isdir(here)):
        return None, UsageError(f"The nodes must share {lock.parents[1]} and {here} with this one.")
    os.chdir(here)
    own = {name: os.environ[name] for name in os.environ.keys() - {"PYTHONPATH"}}
    os.environ.update({**variables, **own})
    sys.path[:], imports.owns_process, signals = path, True, []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    executor = LocalExecutor(1, stop_seconds)
    alone = functools.partial(_after_earlier_attempts, job.function, lock)
    future = executor.submit(dataclasses.replace(job, function=alone, reuse=None))
    while not signals and futures.wait([future], POLL_SECONDS).not_done:
        pass
    executor.stop(stop_seconds)
    if future.cancelled() or future.exception():
        return None if signals else (None, future.exception())
    return future.result(), None


def _after_earlier_attempts(function: Callable[[], Result], lock: Path) -> Result:
    """One that the cluster has given up may still be writing its checkpoint."""
    with filelock.FileLock(lock):
        worker.checkpoint = lock.with_suffix(".ckpt")
        return function()
