"""Noise that is a function of each row's own seed, so that batching changes no served answer.

TensorFlow's stateless generators take one seed per call, and LiteRT lacks them. This one hashes
the seed and the column with integer arithmetic alone.
"""

import math

import numpy as np
import tensorflow as tf

#: Products of two residues fit in an int64, and x⁵ permutes the residues.
_PRIME = 2**31 - 1
_OFFSETS = (1_013_904_223, 1_518_500_249, 1_859_775_393, 1_732_584_193)


def seeded_noise(seed: tf.Tensor, heads: int, width: int, size: int) -> dict[str, tf.Tensor]:
    """Gumbel [rows, heads, width] and normal [rows, size] noise from an int32 `seed` [rows, 2]."""
    logits, noise = heads * width, {}
    uniform = _uniform(seed, logits + 2 * size)
    if heads:
        gumbel = -tf.math.log(-tf.math.log(uniform[:, :logits]))
        noise["discrete"] = tf.reshape(gumbel, (-1, heads, width))
    if size:  # Box and Muller 1958.
        radius, turn = uniform[:, logits : logits + size], uniform[:, logits + size :]
        noise["continuous"] = tf.sqrt(-2 * tf.math.log(radius)) * tf.cos(2 * math.pi * turn)
    return noise


def _uniform(seed: tf.Tensor, columns: int) -> tf.Tensor:
    """[rows, columns], strictly between 0 and 1."""
    seed, bits = tf.cast(seed, tf.int64), np.arange(columns, dtype=np.int64)[None]
    for word, offset in zip((0, seed[:, :1], seed[:, 1:], 0), _OFFSETS, strict=True):
        bits = (bits + offset + word) % _PRIME
        square = bits * bits % _PRIME
        bits = square * square % _PRIME * bits % _PRIME
    return (tf.cast(bits % 2**23, tf.float32) + 0.5) / 2**23
