"""Python's and NumPy's global generators, swapped for our own streams while others' code runs."""

import random
import threading

import numpy as np
from numpy.random import mtrand

#: Held by the thread whose streams the global generators are.
GLOBAL_GENERATORS = threading.RLock()


class RandomStreams:
    """Inside a `with` block, `random` and `np.random` draw from these streams and no other.

    `patience` is how long to wait for another thread's block. It is bounded, since that thread's
    environment may be waiting for ours. After it, the generators are left as they are.
    """

    def __init__(self, seed: int, patience: float = 1.0) -> None:
        self._numpy = np.random.MT19937(seed)
        self._python = random.Random(seed).getstate()
        self._patience = patience
        self._outer: tuple[tuple[object, ...], np.random.BitGenerator] | None = None
        self._untouched: bytes | None = self._fingerprint()

    def __enter__(self) -> None:
        if GLOBAL_GENERATORS.acquire(timeout=self._patience):
            self._outer = random.getstate(), mtrand.get_bit_generator()
            random.setstate(self._python)
            mtrand.set_bit_generator(self._numpy)

    def __exit__(self, *error: object) -> None:
        if self._outer is not None:
            self._python = random.getstate()
            random.setstate(self._outer[0])
            mtrand.set_bit_generator(self._outer[1])
            self._outer = None
            GLOBAL_GENERATORS.release()

    @property
    def used(self) -> bool:
        """Whether anything has ever drawn from the streams, or seeded them."""
        if self._untouched is not None and self._untouched != self._fingerprint():
            self._untouched = None
        return self._untouched is None

    def reseed(self, seed: int) -> None:
        """Starts the streams anew. Outside a `with` block, it does nothing."""
        if self._outer is not None:
            self._python = random.getstate()
            used = self.used
            random.seed(seed)
            np.random.seed([seed, 1])  # Seeded alike, the two would draw the same numbers.
            self._python = random.getstate()
            self._untouched = None if used else self._fingerprint()

    def _fingerprint(self) -> bytes:
        numpy = self._numpy.state["state"]
        return numpy["key"].tobytes() + repr((numpy["pos"], hash(self._python[1]))).encode()
