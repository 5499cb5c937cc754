"""A bonus for rare observations, which leads a policy to rewards that chance seldom finds."""

import zlib
from collections.abc import Iterable

import numpy as np

from tfppo.rollouts.batches import ceil_div
from tfppo.rollouts.buffer import Buffer

#: The most rows, and the most bytes, that are read at once.
_ROWS, _BYTES = 1024, 2**25
#: Real numbers count as alike within cells of this many deviations.
_CELL = 0.5


def novelty(inputs: Iterable[str], weight: float, buffer: Buffer) -> np.ndarray:
    """`weight` / √n for a step that led to what the rollout saw n times, less the mean.

    Without that subtraction, a policy would learn to put off the end of its episodes. The counts
    start afresh in each rollout, so there is no state to save.
    """
    valid, last = buffer["valid"].numpy(), buffer["last"].numpy()
    rarity = np.zeros(valid.shape, np.float32)
    if not valid.any():
        return rarity
    digests = _digests(buffer, np.flatnonzero(valid), [f"observation/{name}" for name in inputs])
    _, which, counts = np.unique(digests, return_inverse=True, return_counts=True)
    rarity[valid] = counts[which] ** -0.5
    return weight * ((np.roll(rarity, -1, axis=0) - rarity[valid].mean()) * (valid & ~last))


def _digests(buffer: Buffer, rows: np.ndarray, keys: list[str]) -> list[int]:
    def read(some: np.ndarray) -> list[np.ndarray]:
        return [x.numpy().reshape(len(some), -1) for x in buffer.take(some, keys).values()]

    most = min(_ROWS, ceil_div(_BYTES, sum(x.nbytes for x in read(rows[:1]))))
    sample = read(np.random.default_rng(0).permutation(rows)[:most])
    digests: list[int] = []
    for some in np.array_split(rows, ceil_div(len(rows), most)):
        parts = [_cells(x, like).view("u1") for x, like in zip(read(some), sample, strict=True)]
        digests += map(zlib.crc32, np.concatenate(parts, axis=1))
    return digests


def _cells(x: np.ndarray, sample: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "f":
        return x
    width = _CELL * sample.std(axis=0)
    return np.where(width > 0, x // np.where(width > 0, width, 1), x)
