"""A few worker processes, each stepping a block of environments over shared memory.

Workers are fresh interpreters (`python -m tfppo.envs.vector.worker`), so they import neither TensorFlow
nor the user's main script. One short message each way per step says when the arrays are ready.
"""

import mmap
import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from tfppo.config import Config
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import Episode, TimeStep
from tfppo.envs.vector.serial import SerialVectorizer
from tfppo.errors import EnvError, UsageError

#: Waking a sleeping process costs as much as a fast environment's step, so wait awake this long.
_SPIN_SECONDS = 1e-3
_START_SECONDS = 120.0


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Channel:
    """Messages between two of our processes. `None`, the common one, is just a length of 0."""

    def __init__(self, connection: socket.socket, spins: bool = True) -> None:
        self.connection, self._spin_seconds = connection, _SPIN_SECONDS * spins
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def send(self, message: Any) -> None:
        data = b"" if message is None else pickle.dumps(message)
        try:
            self.connection.sendall(struct.pack("I", len(data)) + data)
        except ConnectionError:
            return  # The other end has gone, which the next `receive` reports.

    def receive(self, timeout: float | None = None) -> Any:
        awake_until = time.perf_counter() + self._spin_seconds
        while not self._poll.poll(0):
            if time.perf_counter() < awake_until:
                os.sched_yield()
            elif not self._poll.poll(None if timeout is None else min(1000 * timeout, 2**31 - 1)):
                raise TimeoutError
        (size,) = struct.unpack("I", self._read(4))
        return pickle.loads(self._read(size)) if size else None

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.connection.recv(size - len(data))):
                raise EOFError
            data += more
        return data


def shared_frames(file: int, specs: dict[str, Spec], num_env: int) -> dict[str, TimeStep]:
    """Frames whose arrays lie one after another in `file`, the same way in every process."""
    end = 0

    def allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        nonlocal end
        pages = int(np.prod(shape)) * np.dtype(dtype).itemsize // mmap.ALLOCATIONGRANULARITY + 1
        start, end = end, end + pages * mmap.ALLOCATIONGRANULARITY
        if os.fstat(file).st_size < end:
            os.ftruncate(file, end)
        return np.ndarray(shape, dtype, mmap.mmap(file, end - start, offset=start))

    return {name: TimeStep(spec, num_env, allocate) for name, spec in specs.items()}


class Workers:
    """Any failure ends all of the processes. A `reset` starts new ones.

    If this process `helps`, it steps the last of the `count` blocks itself. That is faster, since
    nobody has to be woken, but a crash or a hang in that block is then this process's own.
    """

    replayable = True

    def __init__(
        self,
        source: EnvRecipe,
        specs: dict[str, Spec],
        config: Config,
        count: int,
        seed: int,
        helps: bool = False,
    ) -> None:
        if os.name != "posix":
            raise UsageError("--vectorizer=process needs Linux or macOS. Use --vectorizer=sync.")
        try:
            self._recipe = cloudpickle.dumps((source, specs, config, seed))
        except Exception as error:
            raise UsageError(
                f"The environment cannot be sent to another process ({error}). "
                "Use --vectorizer=sync."
            ) from None
        self._timeout = config.env_timeout
        self._blocks = [part.tolist() for part in np.array_split(range(config.num_env), count)]
        self._processes: list[subprocess.Popen[bytes]] = []
        self._channels: list[Channel] = []
        self._memory = _anonymous_file()
        self._release = weakref.finalize(self, os.close, self._memory)
        weakref.finalize(self, _shut_down, self._processes, self._channels)
        self.frames = shared_frames(self._memory, specs, config.num_env)
        own = self._blocks.pop() if helps else []
        self._start_all()
        self._own = SerialVectorizer({index: source.make() for index in own}, self.frames, config)

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> None:
        if self._release.alive and not self._processes:
            self._start_all()
        self._ask(("reset", keys, episodes), self._timeout, lambda: self._own.reset(keys, episodes))

    def step(self, running: np.ndarray | None) -> list[Episode]:
        message = None if running is None else ("step", running)
        return self._ask(message, self._timeout, lambda: self._own.step(running))

    def close(self) -> None:
        _shut_down(self._processes, self._channels)
        self._own.close()
        self._release()

    def _start_all(self) -> None:
        for _ in self._blocks:
            self._start(self._memory)
        self._ask((sys.path, self._recipe, self._blocks), max(self._timeout, _START_SECONDS))

    def _start(self, memory: int) -> None:
        ours, theirs = socket.socketpair()
        files = [theirs.fileno(), memory]
        from_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [len(self._processes), *files, os.getpid(), int(from_main_thread)]
        command = [sys.executable, "-m", "tfppo.envs.vector.worker", *map(str, numbers)]
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        path = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with theirs:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=files,
                env=one_thread | os.environ | path,
            )
        self._processes.append(process)
        # Waiting awake needs a core to spare. Without one, it would push two workers onto one core.
        self._channels.append(Channel(ours, spins=len(self._blocks) < cores()))

    def _ask(
        self, message: Any, timeout: float, meanwhile: Callable[[], Any] = list
    ) -> list[Episode]:
        """Sends every worker the message. Returns the episodes of their answers and `meanwhile`."""
        if not self._channels:
            raise EnvError("The environment workers have ended. Make a new agent, or load one.")
        try:
            for channel in self._channels:
                channel.send(message)
            own, workers = meanwhile() or [], range(len(self._channels))
            return [each for i in workers for each in self._answer(i, timeout)] + own
        except BaseException:
            _shut_down(self._processes, self._channels)
            raise

    def _answer(self, index: int, timeout: float) -> Sequence[Episode]:
        try:
            reply = self._channels[index].receive(timeout)
            if not isinstance(reply, str):
                return reply or ()
            cause = f"raised an error:\n{reply}"
        except TimeoutError:
            self._processes[index].kill()
            cause = f"stalled: no answer in {timeout:g} s. If it is only slow, raise --env_timeout."
        except (EOFError, OSError):
            cause = self._death(index)
        raise EnvError(f"{self._name(index)} {cause}")

    def _name(self, index: int) -> str:
        block = self._blocks[index]
        held = f"environments {block[0]} to {block[-1]}" if block[1:] else f"environment {block[0]}"
        return f"Environment worker {index} ({held})"

    def _death(self, index: int) -> str:
        try:
            status = self._processes[index].wait(5)
        except subprocess.TimeoutExpired:
            return "closed its connection."
        if status < 0:
            return f"died of signal {-status} ({signal.strsignal(-status)})."
        return f"died: it exited with status {status}."


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("tfppo")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _shut_down(processes: list[subprocess.Popen[bytes]], channels: list[Channel]) -> None:
    for channel in channels:
        channel.connection.close()
    deadline = time.monotonic() + 3
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
    processes.clear()
    channels.clear()
