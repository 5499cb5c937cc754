"""A cluster of the workers that `--num_workers` starts, over the pipes that they inherit.

Each is joined to the chief, which adds up in the order of the ranks. A sum then takes a fraction of
the time of TensorFlow's collectives, and nothing listens on a port.
"""

import contextlib
import os
import select
import socket
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import psutil

from tfppo import resources
from tfppo.errors import ClusterError
from tfppo.ppo.cluster import Cluster, Nest, Value
from tfppo.storage import archive

#: Holds a local worker's file descriptors: the chief's to all others, or another's to the chief.
PIPES = "TFPPO_LOCAL_WORKER"
#: Waking a core takes longer than a small sum, so a worker with a core of its own waits awake.
_AWAKE_SECONDS = 0.002
_DATA, _FAILURE = b"d", b"f"


class LocalCluster(Cluster):
    """A worker that has been stopped for `timeout` seconds counts as lost."""

    def __init__(self, rank: int, size: int, descriptors: Sequence[int], timeout: float) -> None:
        self.rank, self.size, self._timeout = rank, size, timeout
        peers = [0] if rank else range(1, size)
        self._pipes = {k: socket.socket(fileno=x) for k, x in zip(peers, descriptors, strict=True)}
        for pipe in self._pipes.values():
            pipe.set_inheritable(False)
            pipe.setblocking(False)
        self._awake = _AWAKE_SECONDS * (size <= resources.cores())
        self._error: ClusterError | None = None

    def sum(self, tensors: Nest) -> Nest:
        import tensorflow as tf

        from tfppo.maths.loops import joined, split_like

        parts = tf.nest.flatten(tensors)
        flat = joined(parts)
        total = tf.ensure_shape(tf.numpy_function(self._sum, [flat], flat.dtype), flat.shape)
        return tf.nest.pack_sequence_as(tensors, split_like(total, parts))

    @contextlib.contextmanager
    def exchanging(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # TensorFlow passes ours on as an error of its own.
            if self._error:
                raise self._error from None
            raise

    def gather(self, value: Value) -> list[Value]:
        def listed(parts: list[bytes]) -> bytes:
            return archive.to_bytes(list(map(archive.from_bytes, parts)))

        return archive.from_bytes(self._exchange(archive.to_bytes(value), listed))

    def abandon(self, reason: str) -> None:
        self._fail(f"Worker {self.rank} failed: {reason}")

    def _sum(self, flat: np.ndarray) -> np.ndarray:
        def add(parts: list[bytes]) -> bytes:
            first, *others = (np.frombuffer(part, flat.dtype) for part in parts)
            return sum(others, first).tobytes()

        return np.frombuffer(self._exchange(flat.tobytes(), add), flat.dtype)

    def _exchange(self, own: bytes, combine: Callable[[list[bytes]], bytes]) -> bytes:
        """What the chief makes of every worker's bytes."""
        if self._error:
            raise self._error
        if self.rank:
            self._send(0, own)
            return self._receive(0)
        result = combine([own, *map(self._receive, self._pipes)])
        for peer in self._pipes:
            self._send(peer, result)
        return result

    def _send(self, peer: int, data: bytes) -> None:
        rest = memoryview(_framed(_DATA, data))
        while rest:
            self._await(peer, select.POLLOUT)
            try:
                rest = rest[self._pipes[peer].send(rest) :]
            except OSError:  # The next reading says why, or that it is gone.
                return

    def _receive(self, peer: int) -> bytes:
        header = self._read(peer, 9)
        data = self._read(peer, int.from_bytes(header[1:], "little"))
        if header.startswith(_FAILURE):
            raise self._fail(data.decode())
        return data

    def _read(self, peer: int, size: int) -> bytes:
        rest = memoryview(data := bytearray(size))
        while rest:
            self._await(peer, select.POLLIN)
            count = 0
            with contextlib.suppress(OSError):
                count = self._pipes[peer].recv_into(rest)
            if not count:
                raise self._lost(peer)
            rest = rest[count:]
        return bytes(data)

    def _await(self, peer: int, event: int) -> None:
        """A slow worker is waited for, however long it takes."""
        now = time.monotonic
        ready, sleepy, running = select.poll(), now() + self._awake, now()
        ready.register(self._pipes[peer], event)
        while not ready.poll(0 if now() < sleepy else 500):
            if now() - running > 0.5 and not _a_sibling_is_stopped():
                running = now()
            if now() - running > self._timeout + 1:
                raise self._lost(peer)

    def _lost(self, peer: int) -> ClusterError:
        return self._fail(
            f"Worker {self.rank} lost its connection to worker {peer}: a worker died, or stood "
            f"still for {self._timeout:g} s. Start again with `resume` to go on from the last "
            "checkpoint."
        )

    def _fail(self, message: str) -> ClusterError:
        """Tells the others, and closes the pipes so that none of them waits."""
        for pipe in self._pipes.values():
            with contextlib.suppress(OSError), pipe:
                pipe.send(_framed(_FAILURE, message.encode(errors="replace")))
        self._error = self._error or ClusterError(message)
        return self._error


def _framed(kind: bytes, data: bytes) -> bytes:
    return kind + len(data).to_bytes(8, "little") + data


def _a_sibling_is_stopped() -> bool:
    with contextlib.suppress(psutil.Error):
        siblings = psutil.Process(os.getppid()).children()
        return any(each.status() == psutil.STATUS_STOPPED for each in siblings)
    return False
