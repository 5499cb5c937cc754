"""How a buffer is cut into chunks, minibatches and microbatches.

A *chunk* is `length` successive rows of one lane; a feed-forward row is a chunk of length 1.
Chunk `c` lies in lane `c % lanes` and starts at time `c // lanes * length`.
"""

import dataclasses
from typing import Any

import numpy as np

from tfppo.config import Config

#: With whole episodes, much of the buffer is padding: this many chunks at a time skip most of it.
_EPISODE_MICROBATCH = 256


@dataclasses.dataclass(frozen=True)
class BatchSizes:
    """The static sizes for one buffer shape. All but `length` count chunks."""

    length: int
    chunks: int
    #: The most in any minibatch, and the number in every microbatch.
    minibatch: int
    microbatch: int

    @classmethod
    def of(cls, config: Config, capacity: int, lanes: int) -> "BatchSizes":
        length = min(config.chunk_length or capacity, capacity) if config.cell else 1
        chunks = ceil_div(capacity, length) * lanes
        if config.minibatch_size:
            minibatch = min(max(1, config.minibatch_size // length), chunks)
        else:
            minibatch = ceil_div(chunks, config.nminibatches or 1)
        if config.microbatch_size:
            microbatch = max(1, config.microbatch_size // length)
        else:
            microbatch = _EPISODE_MICROBATCH if config.nepisodes else minibatch
        return cls(length, chunks, minibatch, min(microbatch, minibatch))

    def minibatches(self, config: Config, count: int) -> int:
        """How many minibatches `count` chunks make. None of them is empty."""
        if config.minibatch_size:
            return ceil_div(count, self.minibatch)
        return min(config.nminibatches or 1, count)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


def occupied(valid: np.ndarray, length: int) -> np.ndarray:
    """The chunks that have any `valid` [time, lane] row."""
    if length > 1:
        valid = np.logical_or.reduceat(valid, np.arange(0, len(valid), length), axis=0)
    return np.flatnonzero(valid)


def deal(
    chunks: np.ndarray, minibatches: int, epochs: int, width: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shuffles `chunks` anew for each epoch, into minibatches whose sizes differ by at most 1.

    Returns the padded orders and the minibatch of each chunk, both [epochs, width], and the
    minibatches' edges in an order.
    """
    edges = np.arange(minibatches + 1) * len(chunks) // max(minibatches, 1)
    order, minibatch_of = np.zeros((2, epochs, width), np.int32)
    order[:, : len(chunks)] = shuffled = rng.permuted(np.tile(chunks, (epochs, 1)), axis=1)
    minibatch_of[np.arange(epochs)[:, None], shuffled] = np.arange(minibatches).repeat(
        np.diff(edges)
    )
    return order, minibatch_of, edges.astype(np.int32)
