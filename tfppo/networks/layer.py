"""The base layer and the dense layers, and seeding and copying any Keras layer."""

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import graphs, private
from tfppo.envs.random_streams import GLOBAL_GENERATORS
from tfppo.errors import UsageError

Tensors = dict[str, tf.Tensor]


class Layer(keras.layers.Layer):
    """A layer that knows its shapes when it is made. Its sublayers build on their first call."""

    def __init__(self, name: str | None = None, autocast: bool = True) -> None:
        super().__init__(name=name, autocast=autocast, dtype="float32")  # Whatever Keras' policy.

    def build(self, input_shape: object = None) -> None:
        """There is nothing left to do, which Keras wants to be told."""


class Dense(keras.layers.Dense):
    """For [rows, inputs], with a gradient that XLA runs faster."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.activation(keras.ops.add(matmul(x, self.kernel.value), self.bias))


class NormalizedDense(Dense):
    """With layer normalisation (Ba et al. 2016) before the activation, and no gain after that.

    Centred weights give centred outputs, and are cheaper to centre than every row is.
    """

    def call(self, x: tf.Tensor) -> tf.Tensor:
        kernel, bias = (
            w.value - tf.reduce_mean(w.value, -1, True) for w in (self.kernel, self.bias)
        )
        x = matmul(x, kernel) + bias
        return self.activation(x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, True) + 1e-5))


def dense(
    units: int, gain: float, activation: str | None = None, kind: type[Dense] = Dense
) -> keras.Layer:
    initializer = keras.initializers.Orthogonal(gain)
    return kind(units, activation, kernel_initializer=initializer, dtype="float32")


def matmul(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`x @ kernel`, for `x` [rows, inputs], whose gradient uses `outer_sum`."""

    @tf.custom_gradient
    def product(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., object]]:
        return x @ kernel, lambda d: (tf.matmul(d, kernel, transpose_b=True), outer_sum(x, d))

    return product(x, tf.convert_to_tensor(kernel)) if _in_xla_on_a_cpu() else x @ kernel


def outer_sum(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """aᵀb, as in a kernel's gradient.

    On some CPUs, XLA is three times slower with a transposed left operand, so it is given none.
    """
    if not _in_xla_on_a_cpu():
        return tf.matmul(a, b, transpose_a=True)
    if a.shape[1] > b.shape[1]:  # The narrower one is the cheaper to transpose.
        return tf.transpose(outer_sum(b, a))
    # Without the spare row, XLA would fold the transpose back into the product.
    return (tf.pad(tf.transpose(a), [[0, 1], [0, 0]]) @ b)[:-1]


def _in_xla_on_a_cpu() -> bool:
    return private.in_xla() and not graphs.has_gpu()


def flatten(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, (-1, x.shape[1:].num_elements()))


@contextlib.contextmanager
def seeded(seeds: np.random.SeedSequence) -> Iterator[None]:
    """Keras' initialisers take their seeds from Python's `random`, which all threads share."""
    with GLOBAL_GENERATORS:
        state = random.getstate()
        random.seed(int(seeds.generate_state(1)[0]))
        try:
            yield
        finally:
            random.setstate(state)


def copies(part: Any) -> Iterator[Any]:
    """The user's part, then as many more as are needed, with any weights that it came with.

    What is not a Keras layer has no weights, and serves any number of times as it is.
    """
    if not isinstance(part, keras.Layer):
        yield from itertools.repeat(part)
    weights = part.get_weights()
    yield part
    while True:
        try:
            copy = _copy(part, weights)
        except Exception as error:
            raise UsageError(
                f"A separate critic, expert or policy needs a copy of {type(part).__name__}, which "
                "failed. Pass a function that returns a new network each time. "
                f"({type(error).__name__}: {str(error).strip().splitlines()[0]})"
            ) from error
        yield copy


def _copy(network: keras.Layer, weights: list[np.ndarray]) -> keras.Layer:
    if isinstance(network, keras.Sequential) and not weights:  # It may meet other shapes.
        return keras.Sequential(list(map(_reconfigured, network.layers)))
    is_graph = isinstance(network, keras.Sequential | keras.Function)
    copy = keras.models.clone_model(network) if is_graph else _reconfigured(network)
    if weights:
        if not copy.built:
            copy.build_from_config(network.get_build_config())
        copy.set_weights(weights)
    for ours, theirs in zip(private.sublayers(copy), private.sublayers(network), strict=True):
        if ours.trainable != theirs.trainable:
            ours.trainable = theirs.trainable
    return copy


def _reconfigured(layer: keras.Layer) -> keras.Layer:
    return type(layer).from_config(layer.get_config())
