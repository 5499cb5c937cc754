"""The built-in network, from prepared inputs to features: embeddings, CNNs, sets and the MLP."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfppo.envs.items import Items
from tfppo.envs.spaces import categories, vocabulary
from tfppo.networks.convolutions import make_cnn
from tfppo.networks.inputs.preprocessor import Preprocessor
from tfppo.networks.items import ItemEncoder, per_item, room_of
from tfppo.networks.layer import Dense, Layer, NormalizedDense, Tensors, dense, flatten
from tfppo.networks.settings import NetworkSettings

#: The most numbers in one convolution's input. At 3.5 times this, oneDNN's gradient of a first
#: layer was 80 times slower per row.
_SLICE = 2**25
#: The numbers that stand for all other inputs, beside a grid that is read cell by cell.
_CONTEXT = 32


class Encoder(Layer):
    """With `convolve`, pictures go through a CNN each. Large categorical inputs are embedded.

    The MLP reads the lot, side by side, with a summary of each set. It is left out when there is
    nothing but one CNN's output. The vectors of the set that is `pointed` at are its `items`.
    """

    def __init__(
        self,
        inputs: Mapping[str, Preprocessor],
        settings: NetworkSettings,
        convolve: bool,
        pointed: Items | None = None,
    ) -> None:
        super().__init__(name="encoder", autocast=False)
        self.keys, size = [key for key in inputs if not inputs[key].items], settings.embedding_size
        sets = dict.fromkeys(each.items for each in inputs.values() if each.items)
        self.item_keys, self.pointed = [key for each in sets for key in each.features], pointed
        self.sets = ItemEncoder(sets, settings, context=bool(self.keys)) if sets else None
        #: The inputs that it takes as integers.
        self.integer_keys = tuple(key for key, each in inputs.items() if size and each.is_large)
        self.cnns = {
            key: make_cnn(preprocessor.picture_shape, settings)
            for key, preprocessor in inputs.items()
            if convolve and preprocessor.axes is not None
        }
        self.embeddings = {key: Embedding(inputs[key], size or 0) for key in self.integer_keys}
        grids = [key for key in self.keys if inputs[key].is_raw_grid]
        self.categories = dict.fromkeys(grids, settings.one_hot_size)
        boards = [key for key in grids if settings.cell_size and inputs[key].axes is not None]
        self.cells = {key: Cells(settings) for key in boards}
        self._raw_pictures = {
            key: inputs[key].channels_last for key in (*self.cnns, *boards) if inputs[key].raw
        }
        #: Condenses the other inputs, for the `cells` and the MLP.
        self.context = dense(_CONTEXT, 1.0) if 0 < len(boards) < len(self.keys) else None
        lone_picture = len(inputs) == len(self.cnns) == 1 and not settings.hidden_sizes
        widths = () if lone_picture else mlp_widths(settings)
        kind = NormalizedDense if settings.layer_norm else Dense
        self.hidden = [dense(n, settings.hidden_gain, settings.activation, kind) for n in widths]

    def call(self, inputs: Tensors) -> Tensors:
        def encode(key: str, context: tf.Tensor | None = None) -> tf.Tensor:
            return tf.cast(self._encode(key, inputs[key], context), tf.float32)

        parts = [encode(key) for key in self.keys if key not in self.cells]
        if self.context is not None:
            parts = [tf.cast(self.context(tf.concat(parts, axis=-1)), tf.float32)]
        parts += [encode(key, *parts) for key in self.cells]
        outputs = {}
        if self.sets is not None:
            features = {key: self._encode_items(key, inputs[key]) for key in self.item_keys}
            vectors, summaries = self.sets(inputs, features, parts)
            parts = [*parts, *summaries]
            outputs = {"items": vectors[self.pointed.name]} if self.pointed else {}
        x = tf.concat(parts, axis=-1)
        for layer in self.hidden:
            x = layer(x)
        return outputs | {"features": tf.cast(x, tf.float32)}

    def _encode_items(self, key: str, x: tf.Tensor) -> tf.Tensor:
        flat = self._encode(key, tf.reshape(x, (-1, x.shape[2:].num_elements())))
        return tf.reshape(flat, (-1, room_of(x), flat.shape[-1]))

    def _encode(self, key: str, x: tf.Tensor, context: tf.Tensor | None = None) -> tf.Tensor:
        if key in self.embeddings:
            return self.embeddings[key](x)
        x = tf.cast(x, tf.float32)
        if key in self._raw_pictures:
            x = self._raw_pictures[key](x)
        if size := self.categories.get(key):
            x = _one_hot(x, size)
        if key in self.cells:
            x = self.cells[key](x, context)
        return _in_slices(self.cnns[key], x) if key in self.cnns else flatten(x)


class Cells(Layer):
    """A few features for each cell of a grid, by one kernel that the row's `context` shifts.

    So a feature can mean "what the mission asks for", wherever that lies.
    """

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(autocast=False)
        self.shared = dense(settings.cell_size or 0, settings.hidden_gain)

    def build(self, x_shape: Any = None, context_shape: Any = None) -> None:
        self.shift = dense(x_shape[-1] * self.shared.units, 0.3) if context_shape else None

    def call(self, x: tf.Tensor, context: tf.Tensor | None) -> tf.Tensor:
        _, height, width, channels = x.shape
        cells, size = tf.reshape(x, (-1, height * width, channels)), self.shared.units
        features = per_item(self.shared, cells)
        if self.shift is not None:
            shift = tf.cast(self.shift(context), tf.float32)
            features += cells @ tf.reshape(shift, (-1, channels, size))
        return tf.reshape(tf.nn.relu(features), (-1, height, width, size))


class Embedding(Layer):
    """A vector for each element, side by side. Elements of one range share them, as tokens do."""

    def __init__(self, preprocessor: Preprocessor, size: int) -> None:
        super().__init__(autocast=False)
        (counts, starts), rows = categories(preprocessor.space), vocabulary(preprocessor.space)
        self._offsets = (np.cumsum(counts) - counts) * (rows == counts.sum()) - starts
        self.table = self.add_weight(
            (rows, size), keras.initializers.RandomNormal(stddev=size**-0.5), name="table"
        )

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        rows = flatten(tf.cast(ids, tf.int64)) + self._offsets
        # An agent that is not there has zeros, which may lie outside its space.
        rows = tf.maximum(tf.minimum(tf.cast(rows, tf.int32), self.table.shape[0] - 1), 0)
        return flatten(tf.gather(self.table.value, rows))


def mlp_widths(settings: NetworkSettings) -> tuple[int, ...]:
    return settings.hidden_sizes or (settings.num_hidden,) * settings.num_layers


def _one_hot(x: tf.Tensor, size: int) -> tf.Tensor:
    """With the categories of each number side by side, along the last axis."""
    ids = tf.cast(tf.clip_by_value(x, 0, size - 1), tf.int32)
    hot = tf.gather(np.eye(size, dtype=np.float32), ids)  # In LiteRT, far faster than comparing.
    return tf.reshape(hot, (-1, *x.shape[1:-1], x.shape[-1] * size))


def _in_slices(cnn: keras.Sequential, x: tf.Tensor) -> tf.Tensor:
    rows, size = x.shape[0], max(1, _SLICE // x.shape[1:].num_elements())
    if rows is None or rows <= size:
        return cnn(x)
    return tf.concat([cnn(x[start : start + size]) for start in range(0, rows, size)], axis=0)
