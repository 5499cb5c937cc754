"""The built-in network for sets and graphs: attention over items, and messages along edges.

No weight depends on the number of items, and no result on their order or on the padding.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import keras
import tensorflow as tf

from tfppo.distributions.action import ILLEGAL
from tfppo.envs.items import Items
from tfppo.networks.inputs.sets import present
from tfppo.networks.layer import Layer, Tensors, dense
from tfppo.networks.settings import NetworkSettings

#: The width of a head of attention. A layer whose own is no multiple of it has a single head.
_HEAD_WIDTH = 16
#: The initial gain of what is added to an item's vector.
_RESIDUAL_GAIN = 0.5

#: Of one Graph: features [rows, edges, ...], links [rows, edges, 2] and mask [rows, edges].
Edges = tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]


class ItemEncoder(Layer):
    """Gives each item of the `sets` a vector, and refines them together in `num_layers` rounds.

    All items attend to each other, unless they are all nodes and the network is not `set`.
    """

    def __init__(self, sets: Iterable[Items], settings: NetworkSettings, context: bool) -> None:
        super().__init__(name="items", autocast=False)
        sets, width = list(sets), settings.num_hidden
        self.sets = tuple(items for items in sets if not items.links)
        self.graphs = tuple(items for items in sets if items.links)
        self.embed = [dense(width, 1.0) for _ in self.sets]
        self.inform = dense(width, _RESIDUAL_GAIN) if context else None
        attends = settings.network == "set" or len(self.sets) > len(self.graphs)
        self.rounds = [
            Round(settings, attends, len(self.graphs)) for _ in range(settings.num_layers)
        ]

    def call(
        self, inputs: Tensors, features: Tensors, context: Sequence[tf.Tensor]
    ) -> tuple[Tensors, list[tf.Tensor]]:
        """By name, each set's vectors [rows, room, width]. Then their summaries, [rows, size].

        `features` has the items' inputs as [rows, room, size], and `context` the others.
        """
        masks = [present(items, inputs) for items in self.sets]
        joined = (tf.concat([features[key] for key in each.features], -1) for each in self.sets)
        x = tf.concat(list(map(per_item, self.embed, joined)), axis=1)
        if self.inform is not None:
            x += tf.cast(self.inform(tf.concat(context, -1)), tf.float32)[:, None]
        rooms, names = list(map(room_of, masks)), [items.name for items in self.sets]
        starts = dict(zip(names, itertools.accumulate(rooms, initial=0), strict=False))
        edges = [_edges(each, inputs, features, starts[str(each.nodes)]) for each in self.graphs]
        for layer in self.rounds:
            x = layer(x, tf.concat(masks, axis=1), edges)
        vectors = tf.split(_normalized(x), rooms, axis=1)
        return dict(zip(names, vectors, strict=True)), list(map(_summary, vectors, masks))


class Round(Layer):
    """A transformer's layer, with messages beside its attention or in its place."""

    def __init__(self, settings: NetworkSettings, attends: bool, graphs: int) -> None:
        super().__init__(autocast=False)
        width = settings.num_hidden
        self.messages = [Messages(settings) for _ in range(graphs)]
        self.attention = Attention(width) if attends else None
        self.hidden = dense(2 * width, settings.hidden_gain, settings.activation)
        self.result = dense(width, _RESIDUAL_GAIN)

    def call(self, x: tf.Tensor, real: tf.Tensor, edges: Sequence[Edges]) -> tf.Tensor:
        for messages, (features, links, linked) in zip(self.messages, edges, strict=True):
            x += messages(_normalized(x), features, links, linked)
        if self.attention is not None:
            x += self.attention(_normalized(x), real)
        return x + per_item(self.result, per_item(self.hidden, _normalized(x)))


class Attention(Layer):
    """Multi-head attention of every item to the `real` ones."""

    def __init__(self, width: int) -> None:
        super().__init__(autocast=False)
        self.size = width if width % _HEAD_WIDTH else _HEAD_WIDTH
        self.projections = [dense(width, 1.0) for _ in range(3)]
        self.result = dense(width, _RESIDUAL_GAIN)

    def call(self, x: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
        room, width = room_of(x), x.shape[-1]
        by_head = (-1, room, width // self.size, self.size)
        query, key, value = (
            tf.transpose(tf.reshape(per_item(layer, x), by_head), (0, 2, 1, 3))
            for layer in self.projections
        )
        scores = tf.matmul(query, key, transpose_b=True) * self.size**-0.5
        weights = tf.nn.softmax(scores + tf.where(real, 0.0, ILLEGAL)[:, None, None])
        mixed = tf.transpose(weights @ value, (0, 2, 1, 3))
        return per_item(self.result, tf.reshape(mixed, (-1, room, width)))


class Messages(Layer):
    """Each edge makes a message of its features and its two nodes, and sends it to both.

    A node sums those of its outgoing and its incoming edges apart, over the root of their number.
    """

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(autocast=False)
        self.message = dense(settings.num_hidden, settings.hidden_gain, settings.activation)
        self.result = dense(settings.num_hidden, _RESIDUAL_GAIN)

    def call(
        self, x: tf.Tensor, features: list[tf.Tensor], links: tf.Tensor, linked: tf.Tensor
    ) -> tf.Tensor:
        rows, room, width = x.shape[0] or tf.shape(x)[0], room_of(x), x.shape[-1]
        nodes, weight = tf.reshape(x, (-1, width)), tf.cast(linked, tf.float32)[..., None]
        ends = tf.unstack(links + room * tf.range(rows)[:, None, None], axis=-1)
        read = tf.concat([*(tf.gather(nodes, end) for end in ends), *features], -1)
        sent = tf.concat([per_item(self.message, read) * weight, weight], -1)
        sent, received = tf.reshape(sent, (-1, width + 1)), []
        for end in ends:
            sums = tf.math.unsorted_segment_sum(sent, tf.reshape(end, [-1]), rows * room)
            received.append(sums[:, :-1] * tf.math.rsqrt(tf.maximum(sums[:, -1:], 1.0)))
        return per_item(self.result, tf.reshape(tf.concat(received, -1), (-1, room, 2 * width)))


def room_of(x: tf.Tensor) -> int | tf.Tensor:
    """The length of axis 1, which an export learns only when it is called."""
    return x.shape[1] or tf.shape(x)[1]


def per_item(layer: keras.Layer, x: tf.Tensor) -> tf.Tensor:
    """A dense layer on [rows, room, size]. It may compute in bfloat16; the result is float32."""
    flat = tf.cast(layer(tf.reshape(x, (-1, x.shape[-1]))), tf.float32)
    return tf.reshape(flat, (-1, room_of(x), layer.units))


def _edges(
    graph: Items, inputs: Tensors, features: Mapping[str, tf.Tensor], start: int | tf.Tensor
) -> Edges:
    """Its links count from the `start` of its nodes among all items."""
    links = tf.cast(inputs[str(graph.links)], tf.int32) + start
    return [features[key] for key in graph.features], links, present(graph, inputs)


def _normalized(x: tf.Tensor) -> tf.Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, True) + 1e-5)


def _summary(x: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    """The mean, the largest positive values and the log of the count. An empty set has zeros."""
    weight = tf.cast(real, tf.float32)[..., None]
    x, count = x * weight, tf.reduce_sum(weight, axis=1)
    mean = tf.reduce_sum(x, axis=1) / tf.maximum(count, 1.0)
    return tf.concat([mean, tf.reduce_max(tf.nn.relu(x), axis=1), tf.math.log(1 + count)], -1)
