"""How a vectorizer and its worker processes talk: short messages, and arrays in shared memory."""

import contextlib
import mmap
import os
import pickle
import select
import tempfile
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tfppo.envs.spec import Spec
from tfppo.envs.time_step import TimeStep

#: Waking a sleeping process costs as much as a fast environment's step, so wait awake this long.
_SPIN_SECONDS = 1e-3
#: But that takes a core from a network that acts on several. So each time in a row that it was in
#: vain doubles the number of waits that are then slept through, up to this many.
_MOST_NAPS = 63


class Failure(NamedTuple):
    """A worker's answer when it has raised."""

    #: The traceback or, for one of tfppo's own errors, the message.
    text: str
    #: The error itself, if it is of a kind that the caller can handle.
    error: Exception | None = None


def with_items(episodes: list[Any], time_steps: Mapping[str, TimeStep]) -> list[Any]:
    """A worker's answer to a step: its episodes, then the `ragged` items of each policy."""
    for name, step in time_steps.items():
        if step.ragged:
            episodes, step.ragged = [*episodes, (name, step.ragged)], {}
    return episodes


def without_items(answer: list[Any], time_steps: Mapping[str, TimeStep]) -> list[Any]:
    """The episodes in such an answer. Its items go to this process's time steps."""
    while answer and type(answer[-1]) is tuple:
        name, ragged = answer.pop()
        time_steps[name].ragged.update(ragged)
    return answer


class Channel:
    """Messages between two of our processes. `None`, the common one, is empty."""

    def __init__(self, descriptor: int, spins: bool = True) -> None:
        self.connection, self._spin_seconds = Connection(descriptor), _SPIN_SECONDS * spins
        self._backoff = self._naps = 0
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def send(self, message: object, dumps: Callable[[object], bytes] = pickle.dumps) -> None:
        with contextlib.suppress(ConnectionError):  # The next `receive` reports that.
            self.connection.send_bytes(b"" if message is None else dumps(message))

    def receive(self, timeout: float | None = None) -> Any:
        milliseconds = None if timeout is None else min(1000 * timeout, 2**31 - 1)
        if not (self._arrives_while_awake() or self._poll.poll(milliseconds)):
            raise TimeoutError
        data = self.connection.recv_bytes()
        return pickle.loads(data) if data else None

    def _arrives_while_awake(self) -> bool:
        if self._naps:
            self._naps -= 1
            return False
        awake_until = time.perf_counter() + self._spin_seconds
        while not self._poll.poll(0):
            if time.perf_counter() >= awake_until:
                self._naps, self._backoff = self._backoff, min(2 * self._backoff + 1, _MOST_NAPS)
                return False
            os.sched_yield()
        self._backoff = 0
        return True


def shared_time_steps(file: int, specs: Mapping[str, Spec], num_env: int) -> dict[str, TimeStep]:
    """Time steps whose arrays lie one after another in `file`, the same way in every process."""
    end = 0

    def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        nonlocal end
        pages = int(np.prod(shape)) * np.dtype(dtype).itemsize // mmap.ALLOCATIONGRANULARITY + 1
        start, end = end, end + pages * mmap.ALLOCATIONGRANULARITY
        if os.fstat(file).st_size < end:
            os.ftruncate(file, end)
        return np.ndarray(shape, dtype, mmap.mmap(file, end - start, offset=start))

    return {name: TimeStep(spec, num_env, allocate) for name, spec in specs.items()}


def anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("tfppo")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
