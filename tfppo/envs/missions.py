"""The mission of a MiniGrid or BabyAI task, which is a sentence, as bits that a network reads."""

import functools
import re
import zlib
from typing import Any

import numpy as np

#: Bits for the words, and for the words at their positions. MiniGrid's own words share no bit.
_WORD_BITS, _POSITION_BITS = 227, 285
BITS = _WORD_BITS + _POSITION_BITS


def encode(missions: Any) -> np.ndarray:
    """[..., 512]: the bits of one mission, or of a batch. Bits are returned as they are.

    Each word sets one bit by its hash, and another by the hash of the word and its position.
    """
    array = np.asarray(missions)
    if array.dtype.kind not in "UO":
        return array
    return np.array([_bits(str(text)) for text in array.flat]).reshape(*array.shape, BITS)


@functools.lru_cache(maxsize=4096)
def _bits(text: str) -> np.ndarray:
    bits = np.zeros(BITS, np.int8)
    for position, word in enumerate(re.findall(r"\w+", text.lower())):
        bits[zlib.crc32(word.encode()) % _WORD_BITS] = 1
        bits[_WORD_BITS + zlib.crc32(f"{position} {word}".encode()) % _POSITION_BITS] = 1
    return bits
