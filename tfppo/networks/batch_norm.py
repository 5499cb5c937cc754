"""Batch normalisation by moments that change only between updates.

A minibatch's own moments would make a row's output depend on the other rows. So every pass uses the
stored moments, and those of a new layer then follow what it saw in the whole rollout.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfppo.backend import private
from tfppo.maths.moments import mean_and_variance, power_sums

#: For each call of a batch normalisation: the layer, its input and any Keras mask.
Calls = list[tuple[keras.Layer, tf.Tensor, tf.Tensor | None]]


def batch_norms(layer: keras.Layer) -> list[keras.Layer]:
    return [x for x in private.sublayers(layer) if isinstance(x, keras.layers.BatchNormalization)]


def is_new(layer: keras.Layer) -> bool:
    """Whether a batch normalisation is neither frozen nor pretrained."""
    if not (layer.built and layer.trainable):
        return False
    return not layer.moving_mean.numpy().any() and (layer.moving_variance.numpy() == 1).all()


@contextlib.contextmanager
def stored_moments(network: keras.Layer, calls: Calls | None = None) -> Iterator[None]:
    """Batch normalisation runs as in inference, while its scale and offset go on learning."""

    def call(layer: keras.Layer, inputs: tf.Tensor, training: Any = None, mask: Any = None) -> Any:
        if calls is not None:
            calls.append((layer, inputs, mask))
        return type(layer).call(layer, inputs, training=False)

    layers = batch_norms(network)
    for layer in layers:
        vars(layer)["call"] = functools.partial(call, layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("call", None)


@dataclasses.dataclass(frozen=True)
class BatchNorm:
    """Moves the moments of one `layer` towards the data."""

    layer: keras.Layer
    #: Whether tfppo set its moments, which then do not mean that it is pretrained.
    started: keras.Variable
    #: The weight of a rollout. Stacked layers may all correct one drift, so theirs sum to under 1.
    rate: float

    def measure(self, calls: Calls, weight: tf.Tensor) -> tf.Tensor:
        """[3, channels]: the power sums of the layer's inputs, with each row's `weight`."""
        channels = self.layer.moving_mean.shape[0]
        sums = tf.zeros((3, channels), tf.float64)
        for _, x, mask in (call for call in calls if call[0] is self.layer):
            x = tf.reshape(keras.ops.moveaxis(x, self.layer.axis, -1), (-1, channels))
            count = tf.shape(x, tf.int64)[0]
            weights = tf.gather(weight, tf.range(count) * weight.shape[0] // count)
            if mask is not None:
                weights *= tf.cast(tf.reshape(mask, [-1]), weight.dtype)
            sums += power_sums(x, weights[:, None], axis=0)
        return sums

    def start(self, sums: tf.Tensor) -> None:
        """Takes the moments of the data, if there is any."""
        if sums[0, 0] > 0:
            mean, variance = mean_and_variance(sums)
            self.layer.moving_mean.assign(tf.cast(mean, tf.float32))
            self.layer.moving_variance.assign(tf.cast(variance, tf.float32))
            self.started.assign(1)

    def absorb(self, sums: tf.Tensor) -> None:
        """Mixes in the data. As in PopArt, the scale and offset keep the outputs as they were.

        Otherwise the move would undo much of what the update learned, with no clipping to limit it.
        """
        layer, rate = self.layer, self.rate * float(sums[0, 0] > 0)
        mean, variance = (tf.cast(x, tf.float32) for x in mean_and_variance(sums))
        move, before = mean - layer.moving_mean, layer.moving_variance.numpy()
        after = rate * variance + (1 - rate) * (before + rate * move**2)
        layer.moving_mean.assign_add(rate * move)
        layer.moving_variance.assign(after)
        if layer.center:
            gamma = layer.gamma.value if layer.scale else 1.0
            layer.beta.assign_add(gamma * rate * move / tf.sqrt(before + layer.epsilon))
        if layer.scale:
            layer.gamma.assign(
                layer.gamma * tf.sqrt((after + layer.epsilon) / (before + layer.epsilon))
            )


def follow(norms: Sequence[BatchNorm], measure: Callable[[], Sequence[tf.Tensor]]) -> None:
    """Updates the `norms`, given in the order of their calls. `measure` gives a rollout's sums.

    A new layer takes the rollout's moments. That changes what the next sees, so each has a pass.
    """
    moving = [i for i, norm in enumerate(norms) if norm.started.numpy() and norm.layer.trainable]
    sums = measure() if moving else ()
    for i in moving:
        norms[i].absorb(sums[i])
    for i, norm in enumerate(norms):
        if i not in moving and is_new(norm.layer):
            norm.start(measure()[i])
