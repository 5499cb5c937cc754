"""Dropout and noise whose draws depend on a seed that each row carries, and on nothing else.

A row gets its seed when it is acted on, and keeps it in the buffer. So the actor, the value pass
and every epoch see one mask, however the rows are cut (Hausknecht and Wagener 2022).
"""

import math
import zlib
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

#: The input that holds the rows' seeds. Without it, as in evaluation, nothing is dropped.
DROPOUT_SEED = "dropout_seed"
_MULTIPLIERS = 0x2C1B3C6D, 0x297A2D39

Shape: TypeAlias = Sequence[int | tf.Tensor | None] | tf.Tensor


def draw_seeds(rng: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    return rng.integers(2**31, size=shape)


class RowNoise:
    """Stands in for Keras' random functions, during one call of the network called `name`.

    A method returns None for a shape whose first axis is not the rows, or a multiple of them.
    """

    def __init__(self, seeds: tf.Tensor, name: str) -> None:
        self._seeds, self._salt = tf.cast(seeds, tf.int32)[:, None], zlib.crc32(name.encode())
        self.draws = 0

    def dropout(
        self, inputs: tf.Tensor, rate: float, noise_shape: Shape | None = None, seed: object = None
    ) -> tf.Tensor | None:
        shape = list(inputs.shape)
        for axis, size in enumerate(reversed(list(noise_shape or ())), start=1):
            if size is not None and axis < len(shape):  # The rows never share a mask.
                shape[-axis] = size
        if (uniform := self._unit(shape)) is None:
            return None
        scale = tf.math.reciprocal_no_nan(1 - tf.cast(rate, tf.float32))
        return inputs * tf.cast(tf.cast(uniform >= rate, tf.float32) * scale, inputs.dtype)

    def uniform(
        self,
        shape: Shape,
        minval: float = 0.0,
        maxval: float = 1.0,
        dtype: str | None = None,
        seed: object = None,
    ) -> tf.Tensor | None:
        if (unit := self._unit(shape)) is None:
            return None
        return tf.cast(minval + (maxval - minval) * unit, dtype or tf.float32)

    def normal(
        self,
        shape: Shape,
        mean: float = 0.0,
        stddev: float = 1.0,
        dtype: str | None = None,
        seed: object = None,
    ) -> tf.Tensor | None:
        if (radius := self._unit(shape)) is None or (turn := self._unit(shape)) is None:
            return None
        standard = tf.sqrt(-2 * tf.math.log(radius)) * tf.cos(math.tau * turn)
        return tf.cast(mean + stddev * standard, dtype or tf.float32)

    def _unit(self, shape: Shape) -> tf.Tensor | None:
        """Uniform, strictly between 0 and 1. It is a hash, in ops that LiteRT and XLA both have."""
        sizes = [tf.get_static_value(size) if tf.is_tensor(size) else size for size in _axes(shape)]
        rows = self._seeds.shape[0]
        if not (rows and sizes and None not in sizes and sizes[0] % rows == 0):
            return None
        self.draws += 1
        rng = np.random.default_rng([self._salt, self.draws])
        per_row = math.prod(tf.TensorShape(sizes)) // rows
        columns = rng.integers(-(2**31), 2**31, (1, per_row), np.int32)
        bits = tf.bitwise.bitwise_xor(self._seeds, columns) * _MULTIPLIERS[0]
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, 15)) * _MULTIPLIERS[1]
        unit = (tf.cast(tf.bitwise.right_shift(bits, 9), tf.float32) + (2**22 + 0.5)) / 2**23
        return tf.reshape(unit, sizes)


def _axes(shape: Shape) -> list[int | tf.Tensor | None]:
    return tf.unstack(shape) if tf.is_tensor(shape) else list(shape)
