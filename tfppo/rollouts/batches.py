"""Cuts a buffer into chunks, minibatches and microbatches.

A *chunk* is `length` successive rows of one lane; a feed-forward row is a chunk of length 1.
Chunk `c` lies in lane `c % lanes` and starts at time `c // lanes * length`.
"""

import dataclasses
from typing import TypeVar

import numpy as np
import tensorflow as tf

#: With whole episodes, much of the buffer is padding: this many chunks at a time skip most of it.
_EPISODE_MICROBATCH = 256

Count = TypeVar("Count")


@dataclasses.dataclass(frozen=True)
class BatchSettings:
    """Fields of `Config`, which documents them."""

    nepisodes: int | None
    nminibatches: int | None
    minibatch_size: int | None
    microbatch_size: int | None
    chunk_length: int | None


@dataclasses.dataclass(frozen=True)
class BatchSizes:
    """The static sizes for one buffer shape. All but `length` and `segment` count chunks."""

    length: int
    chunks: int
    #: The most in any minibatch, and the number in every microbatch.
    minibatch: int
    microbatch: int
    #: The steps of a chunk in one pass. It is less than `length` if even one chunk is too large.
    segment: int

    @classmethod
    def of(
        cls, settings: BatchSettings, capacity: int, lanes: int, recurrent: bool
    ) -> "BatchSizes":
        length = min(settings.chunk_length or capacity, capacity) if recurrent else 1
        chunks = ceil_div(capacity, length) * lanes
        if settings.minibatch_size:
            minibatch = min(max(1, settings.minibatch_size // length), chunks)
        else:
            minibatch = ceil_div(chunks, settings.nminibatches or 1)
        if settings.microbatch_size:
            microbatch = max(1, settings.microbatch_size // length)
        else:
            microbatch = _EPISODE_MICROBATCH if settings.nepisodes else minibatch
        segment = ceil_div(length, ceil_div(length, settings.microbatch_size or length))
        return cls(length, chunks, minibatch, min(microbatch, minibatch), segment)

    def minibatches(self, settings: BatchSettings, count: int) -> int:
        """How many minibatches `count` chunks make. None of them is empty."""
        if settings.minibatch_size:
            return ceil_div(count, self.minibatch)
        return min(settings.nminibatches or 1, count)


def ceil_div(a: Count, b: int) -> Count:
    """For an integer or a tensor."""
    return (a + b - 1) // b  # type: ignore[operator, return-value]


def in_segments(x: tf.Tensor, segment: int) -> tf.Tensor:
    """From [length, chunks] to [segments, rows]. The last is filled up with copies, or False."""
    if missing := -x.shape[0] % segment:
        filling = tf.zeros_like(x[-1:]) if x.dtype == tf.bool else x[-1:]
        x = tf.concat([x, tf.tile(filling, [missing, 1])], axis=0)
    return tf.reshape(x, (-1, segment * x.shape[1]))


def occupied_chunks(valid: np.ndarray, length: int) -> np.ndarray:
    """The chunks that have any `valid` [time, lane] row."""
    if length > 1:
        valid = np.logical_or.reduceat(valid, np.arange(0, len(valid), length), axis=0)
    return np.flatnonzero(valid)


def shuffle(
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
