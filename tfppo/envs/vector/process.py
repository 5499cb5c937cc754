"""A few worker processes, each stepping a block of environments over shared memory.

Workers are fresh interpreters (`python -m tfppo.envs.vector.worker`), so they import neither
TensorFlow nor the user's main script. A short message each way says when the arrays are ready.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np

from tfppo.config.imports import python_command
from tfppo.envs.episodes import Episode
from tfppo.envs.recipe import Copies
from tfppo.envs.spec import Spec
from tfppo.envs.vector import variables
from tfppo.envs.vector.channel import (
    Channel,
    Failure,
    anonymous_file,
    shared_time_steps,
    without_items,
)
from tfppo.envs.vector.serial import SerialVectorizer
from tfppo.errors import EnvError, UsageError
from tfppo.resources import cores

_START_SECONDS = 120.0
#: A worker has one core's worth of work, and must leave the GPU's memory to the learner.
_DEFAULTS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}


class ProcessVectorizer:
    """A `Vectorizer` of `count` blocks. A failed step ends all workers; `reset` starts new ones.

    If this process `helps`, it steps the last block itself. That is faster, since nobody has to be
    woken, but a crash or a hang in that block is then this process's own.
    """

    replayable = True

    def __init__(
        self,
        copies: Copies,
        specs: dict[str, Spec],
        classes: Sequence[type],
        count: int,
        timeout: float,
        helps: bool,
    ) -> None:
        if os.name != "posix":
            raise UsageError("`vectorizer='process'` needs Linux or macOS. Use 'sync'.")
        self._task = copies, specs
        self._places = variables.find([*copies.recipe.code, *classes])
        self._timeout = timeout
        self._blocks = [part.tolist() for part in np.array_split(range(copies.count), count)]
        self._processes: list[subprocess.Popen[bytes]] = []
        self._channels: list[Channel] = []
        self._memory = anonymous_file()
        self._release = weakref.finalize(self, os.close, self._memory)
        weakref.finalize(self, _shut_down, self._processes, self._channels)
        self.time_steps = shared_time_steps(self._memory, specs, copies.count)
        own = self._blocks.pop() if helps else []
        self._start_all()
        try:
            self._own = SerialVectorizer(copies.open(own), self.time_steps, copies.episodes)
        except BaseException:
            _shut_down(self._processes, self._channels)
            raise

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> None:
        self._revive()
        self._play(("reset", keys, episodes), lambda: self._own.reset(keys, episodes))

    def step(self, running: np.ndarray | None) -> list[Episode]:
        message = None if running is None else ("step", running)
        return self._play(message, lambda: self._own.step(running))

    def each(self, method: str, arguments: Mapping[int, tuple[object, ...]]) -> dict[int, Any]:
        """An error leaves the workers running."""
        if method != "carried":
            self._revive()
        with _sending("The value"):
            request = cloudpickle.dumps((method, arguments))
        results: dict[int, Any] = {}
        for index, reply in enumerate(self._ask(("each", request), self._timeout)[:-1]):
            if isinstance(reply, Failure):
                raise self._error(index, reply)
            results |= reply or {}
        return results | self._own.each(method, arguments)

    def share_variables(self) -> None:
        with _sending("A variable that the environment reads"):
            changes = self._watcher.changes()
            request = cloudpickle.dumps(changes)
        if changes and self._processes:
            self._play(("share", request), list)

    def close(self) -> None:
        _shut_down(self._processes, self._channels)
        self._own.close()
        self._release()

    def _revive(self) -> None:
        if self._release.alive and not self._processes:
            self._start_all()
        self.share_variables()

    def _start_all(self) -> None:
        self._watcher = variables.Watcher(self._places)
        values = [(place, variables.get(place)) for place in self._watcher.places]
        with _sending("The environment"):
            task = cloudpickle.dumps((*self._task, values))
        for _ in self._blocks:
            self._start(self._memory)
        self._play(([*sys.path, os.getcwd()], task, self._blocks), list, _START_SECONDS)

    def _start(self, memory: int) -> None:
        ours, theirs = socket.socketpair()
        files = [theirs.fileno(), memory]
        from_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [len(self._processes), *files, os.getpid(), int(from_main_thread)]
        command = [*python_command("tfppo.envs.vector.worker"), *map(str, numbers)]
        path = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with theirs:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                pass_fds=files,
                env=_DEFAULTS | os.environ | _NO_GPU | path,
            )
        self._processes.append(process)
        # Waiting awake needs a core to spare. Without one, it would push two workers onto one core.
        self._channels.append(Channel(ours.detach(), spins=len(self._blocks) < cores()))

    def _play(
        self, message: object, meanwhile: Callable[[], object], patience: float = 0
    ) -> list[Episode]:
        """The episodes in the workers' answers to the message, and in that of `meanwhile`."""
        replies = self._ask(message, max(self._timeout, patience), meanwhile)
        for index, reply in enumerate(replies):
            if isinstance(reply, Failure):
                _shut_down(self._processes, self._channels)
                raise self._error(index, reply)
        return [episode for x in replies if x for episode in without_items(x, self.time_steps)]

    def _ask(
        self, message: object, timeout: float, meanwhile: Callable[[], object] = list
    ) -> list[Any]:
        """Sends every worker the message. Returns their answers, and last that of `meanwhile`."""
        if not self._channels:
            raise EnvError("The environment workers have ended. Make a new agent, or load one.")
        try:
            for channel in self._channels:
                channel.send(message)
            own = meanwhile()
            return [*(self._answer(index, timeout) for index in range(len(self._channels))), own]
        except BaseException:
            _shut_down(self._processes, self._channels)
            raise

    def _answer(self, index: int, timeout: float) -> Any:
        try:
            return self._channels[index].receive(timeout)
        except TimeoutError:
            self._processes[index].kill()
            cause = f"stalled: no answer in {timeout:g} s. If it is only slow, raise `env_timeout`."
        except (EOFError, OSError):
            cause = self._death(index)
        raise EnvError(f"{self._name(index)} {cause}")

    def _error(self, index: int, failure: Failure) -> Exception:
        return failure.error or EnvError(f"{self._name(index)} raised an error:\n{failure.text}")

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


@contextlib.contextmanager
def _sending(what: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        problem = f"{what} cannot be sent to another process ({error})."
        raise UsageError(f"{problem} Use `vectorizer='sync'`.") from None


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
