"""From prepared inputs to one feature vector per row: our MLP and CNN, or the user's network."""

import warnings
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfppo.config import Config
from tfppo.envs.source import call_with
from tfppo.errors import UsageError
from tfppo.models.part import Part
from tfppo.models.preparation import Preparation

#: Filters, kernel and stride of each convolution (Mnih et al. 2015), for 36 pixels or more.
_NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]


def dense(units: int, gain: float, activation: str | None = None, **kwargs: Any) -> keras.Layer:
    return keras.layers.Dense(
        units, activation, kernel_initializer=keras.initializers.Orthogonal(gain), **kwargs
    )


def flatten(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, (-1, x.shape[1:].num_elements()))


class Encoder(Part):
    """Pictures go through a CNN each if the network is a `cnn`. All else is flattened.

    The MLP reads the lot, side by side. It is left out when there is nothing but one CNN's output.
    """

    def __init__(self, inputs: Mapping[str, Preparation], config: Config) -> None:
        super().__init__(name="encoder")
        self.keys = list(inputs)
        self.cnns = {
            key: _cnn(preparation.prepared_shape, config.hidden_gain)
            for key, preparation in inputs.items()
            if preparation.axes is not None and config.network.startswith("cnn")
        }
        sizes = config.hidden_sizes or (config.num_hidden,) * config.num_layers
        if len(inputs) == len(self.cnns) == 1 and not config.hidden_sizes:
            sizes = ()
        self.hidden = [dense(size, config.hidden_gain, config.activation) for size in sizes]

    def call(self, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        parts = [self.cnns.get(key, flatten)(inputs[key]) for key in self.keys]
        x = tf.concat(parts, axis=-1)
        for layer in self.hidden:
            x = layer(x)
        return x


def _cnn(shape: tuple[int, ...], gain: float) -> keras.Sequential:
    side = min(shape[:2])
    large = side >= 36
    small = [(16, 3, 2 if side >= 24 else 1), (32, 3, 2 if side >= 12 else 1)]
    convolutions = [
        keras.layers.Conv2D(
            filters,
            kernel,
            stride,
            padding="valid" if large else "same",
            data_format="channels_last",
            activation="relu",
            kernel_initializer=keras.initializers.Orthogonal(gain),
        )
        for filters, kernel, stride in (_NATURE if large else small)
    ]
    flat = keras.layers.Flatten(data_format="channels_last")
    return keras.Sequential([*convolutions, flat, dense(512 if large else 128, gain, "relu")])


class OwnEncoder(Part):
    """The user's network: a Keras layer or model, or a function that returns a new one.

    It is given one tensor, or a dict of them by name if there are several inputs. A function with
    a parameter `inputs` gets the same as `keras.Input`s, and may return a tensor built from them.
    """

    def __init__(self, inputs: Mapping[str, Preparation], network: Any) -> None:
        super().__init__(name="encoder")
        symbols = {key: keras.Input(p.prepared_shape, name=key) for key, p in inputs.items()}
        if not isinstance(network, keras.Layer):
            network = call_with(network, inputs=_unwrap(symbols))()
        if isinstance(network, keras.KerasTensor):
            network = keras.Model(_unwrap(_used(symbols, network)), network)
        if not isinstance(network, keras.Layer):
            raise UsageError(f"The network must be a Keras model or layer, not {network!r}.")
        self.network = network
        declared = [tensor.name for tensor in getattr(network, "inputs", None) or ()]
        self.keys = declared if declared and set(declared) <= inputs.keys() else list(inputs)

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        given = {key: inputs[key] for key in self.keys}
        by_name = isinstance(getattr(self.network, "_inputs_struct", None), dict)
        features = self.network(given if by_name else _unwrap(given), training=training)
        if not tf.is_tensor(features):
            raise UsageError(
                "The network must return one tensor of features. tfppo adds the heads itself."
            )
        return flatten(tf.cast(features, tf.float32))

    def warn_if_inexact(self) -> None:
        coupling = ("Dropout", "BatchNormalization", "GaussianNoise")
        for layer in tf.nest.flatten(list(self.network._flatten_layers())):
            if any(word in base.__name__ for base in type(layer).__mro__ for word in coupling):
                warnings.warn(
                    f"The network's {type(layer).__name__} layer makes a row's output depend on "
                    "chance or on other rows. The update then varies with microbatch_size, and the "
                    "probability ratio does not start at 1.",
                    stacklevel=2,
                )
            if layer.activity_regularizer is not None:
                warnings.warn("Activity regularisers are ignored; weights' count.", stacklevel=2)


def _unwrap(inputs: dict[str, Any]) -> Any:
    return next(iter(inputs.values())) if len(inputs) == 1 else inputs


def _used(symbols: dict[str, Any], output: keras.KerasTensor) -> dict[str, Any]:
    """Keras refuses a model with an input that its output does not depend on."""
    used = keras.utils.get_source_inputs(output)
    return {key: symbol for key, symbol in symbols.items() if any(symbol is x for x in used)}
