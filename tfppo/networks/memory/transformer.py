"""A gated transformer layer as memory, after GTrXL (Parisotto et al. 2020).

Each step attends to itself and to the last `window` steps of its episode. The state holds one entry
for each of those, oldest first: the step's normalised input, followed by a 1. Zeros are no step.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfppo.errors import UsageError
from tfppo.networks.layer import Layer, dense

Tensor: TypeAlias = tf.Tensor

#: The sinusoids from which each head makes its preference for a distance.
_FREQUENCIES = 8
#: A gate starts almost closed, so that a new layer passes its input on.
_GATE_BIAS = 2.0


class Transformer(Layer):
    """A Keras RNN cell with a `window`, as `RecurrentCore` describes it."""

    def __init__(self, units: int, window: int = 64, heads: int = 4) -> None:
        super().__init__()
        if units % heads:
            raise UsageError(f"`nlstm={units}` must be a multiple of `memory_heads={heads}`.")
        self.units = self.output_size = units
        self.window, self.heads, self.state_size = window, heads, window * (units + 1)

    def build(self, input_shape: Sequence[int]) -> None:  # type: ignore[override]
        units = self.units
        self.embed = None if input_shape[-1] == units else dense(units, 1.0)
        self.norms = [keras.layers.LayerNormalization(dtype="float32") for _ in range(2)]
        self.attention = RelativeAttention(units, self.heads, self.window)
        self.mlp = [dense(units, math.sqrt(2), "relu") for _ in range(2)]
        self.gates = [Gate(units) for _ in range(2)]

    def call(self, x: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        past = tf.reshape(states[0], (-1, self.window, self.units + 1))
        visible = tf.concat([past[..., -1], tf.ones_like(past[:, :1, -1])], axis=1)[:, None] > 0.5
        position = np.arange(self.window + 1, dtype=np.float32)[None]
        output, entry = self._layer(x[:, None], past, visible, position)
        after = tf.concat([past[:, 1:], entry], axis=1)
        return output[:, 0], [tf.reshape(after, (-1, self.state_size))]

    def unroll(
        self, x: Tensor, states: Sequence[Tensor], first: Tensor, advance: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """All steps in one pass. See `RecurrentCore`."""
        (steps, lanes), window = first.shape, self.window
        past = tf.reshape(states[0], (lanes, window, self.units + 1))
        kept = tf.ones((lanes, steps), bool) if advance is None else tf.transpose(advance)

        # Each is [lanes, window + steps]: for the state's entries, and then for the steps.
        present = tf.concat([past[..., -1] > 0.5, kept], axis=1)
        counted = tf.pad(tf.cast(kept, tf.float32), [[0, 0], [window, 0]], constant_values=1)
        position = tf.cumsum(counted, axis=1, exclusive=True)
        starts = tf.pad(tf.cast(tf.transpose(first), tf.int32), [[0, 0], [window, 0]])
        episode = tf.cumsum(starts, axis=1)

        distance = position[:, window:, None] - position[:, None]
        recent = present[:, None] & (distance > 0) & (distance <= window)
        itself = tf.range(window, window + steps)[:, None] == tf.range(window + steps)
        visible = itself | (recent & (episode[:, window:, None] == episode[:, None]))
        output, entries = self._layer(tf.transpose(x, (1, 0, 2)), past, visible, position)
        return tf.transpose(output, (1, 0, 2)), [tf.transpose(entries, (1, 0, 2))]

    def _layer(
        self, x: Tensor, past: Tensor, visible: Tensor, position: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The outputs and the entries for `x` [lanes, steps, features]."""
        shape = (-1, x.shape[1], self.units)
        x = tf.reshape(x, (-1, x.shape[2]))
        x = x if self.embed is None else _apply(self.embed, x)
        normalized = tf.reshape(self.norms[0](x), shape)
        x = self.gates[0](x, self.attention(normalized, past[..., :-1], visible, position))
        x = self.gates[1](x, _apply(self.mlp[1], self.mlp[0](self.norms[1](x))))
        entries = tf.concat([normalized, tf.ones_like(normalized[..., :1])], axis=-1)
        return tf.reshape(x, shape), entries


class RelativeAttention(Layer):
    """Multi-head attention with relative positions (Dai et al. 2019)."""

    def __init__(self, units: int, heads: int, window: int) -> None:
        super().__init__()
        self.units, self.heads = units, heads
        self.frequencies = np.geomspace(2, 1 / window, _FREQUENCIES, dtype=np.float32)
        self.query, self.result = dense(units, 1.0), dense(units, 1.0, "relu")
        self.preference = dense(heads * 2 * _FREQUENCIES, 1.0)
        self.key, self.value = (
            self.add_weight((heads, units, units // heads), "orthogonal", name=name)
            for name in ("key", "value")
        )
        for kernel in (self.key, self.value):  # So that each head's columns have a length of 1.
            kernel.assign(math.sqrt(heads) * kernel.value)

    def call(self, x: Tensor, past: Tensor, visible: Tensor, position: Tensor) -> Tensor:
        """[lanes × steps, units], for `x` [lanes, steps, units] after the `past` [lanes, ...].

        `visible` is [lanes, steps, sources], and `position` is [lanes, sources].
        """
        steps, rows = x.shape[1], tf.reshape(x, (-1, self.units))
        sources, key, value = tf.concat([past, x], axis=1), self.key.value, self.value.value
        query = self._by_head(self.query, rows, steps)
        # For one step, it is far cheaper to project the query than every source.
        if steps == 1:
            scores = tf.einsum(
                "lhc,lsc->lhs", tf.einsum("lhd,hcd->lhc", query[:, :, 0], key), sources
            )
            scores = scores[:, :, None]
        else:
            scores = tf.matmul(query, tf.einsum("lsc,hcd->lhsd", sources, key), transpose_b=True)
        scores += self._by_distance(self._by_head(self.preference, rows, steps), position)
        scores = tf.where(visible[:, None], scores / math.sqrt(query.shape[-1]), -1e9)
        weights = tf.nn.softmax(scores)
        if steps == 1:
            mixed = tf.einsum("lhc,hcd->lhd", weights[:, :, 0] @ sources, value)
        else:
            mixed = tf.transpose(weights @ tf.einsum("lsc,hcd->lhsd", sources, value), (0, 2, 1, 3))
        return _apply(self.result, tf.reshape(mixed, (-1, self.units)))

    def _by_head(self, layer: keras.Layer, rows: Tensor, steps: int) -> Tensor:
        """[lanes, heads, steps, size]"""
        split = tf.reshape(_apply(layer, rows), (-1, steps, self.heads, layer.units // self.heads))
        return tf.transpose(split, (0, 2, 1, 3))

    def _by_distance(self, preference: Tensor, position: Tensor) -> Tensor:
        """Σ a cos ω(i − j) + b sin ω(i − j), as a product of a term in i and a term in j."""
        heads, steps = preference.shape[1:3]
        angle = position[..., None] * self.frequencies
        cos, sin = tf.cos(angle), tf.sin(angle)
        (a, b), c, s = (
            tf.split(preference, 2, axis=-1),
            cos[:, None, -steps:],
            sin[:, None, -steps:],
        )
        turned = tf.concat([a * c + b * s, a * s - b * c], axis=-1)
        turned = tf.reshape(turned, (-1, heads * steps, 2 * _FREQUENCIES))
        scores = tf.matmul(turned, tf.concat([cos, sin], axis=-1), transpose_b=True)
        return tf.reshape(scores, (-1, heads, steps, position.shape[1]))


class Gate(Layer):
    """Takes the place of a residual connection: a GRU step from the stream `x`, with input `y`."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.gates, self.candidate = dense(2 * units, 1.0), dense(units, 1.0)

    def call(self, x: Tensor, y: Tensor) -> Tensor:
        reset, update = tf.split(_apply(self.gates, tf.concat([x, y], axis=1)), 2, axis=1)
        candidate = tf.tanh(_apply(self.candidate, tf.concat([tf.sigmoid(reset) * x, y], axis=1)))
        return x + tf.sigmoid(update - _GATE_BIAS) * (candidate - x)


def _apply(layer: keras.Layer, x: Tensor) -> Tensor:
    """The products may be in bfloat16. The stream and the softmax are not."""
    return tf.cast(layer(x), tf.float32)
