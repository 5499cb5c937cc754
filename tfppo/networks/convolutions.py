"""The built-in CNNs, from one picture [rows, height, width, channels] to its features."""

import keras
import tensorflow as tf

from tfppo.networks.layer import Layer, dense
from tfppo.networks.settings import NetworkSettings

#: Filters, kernel and stride of each convolution (Mnih et al. 2015), for 36 pixels or more.
_NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
#: The filters of each stage of the IMPALA ResNet (Espeholt et al. 2018), at a width of 1.
_IMPALA = (16, 32, 32)


def make_cnn(shape: tuple[int, ...], settings: NetworkSettings) -> keras.Sequential:
    gain = settings.hidden_gain
    if settings.network == "impala":
        layers, features = _impala(settings.impala_width, gain), 256
    else:
        layers, features = _plain(min(shape[:2]), gain)
    flat = keras.layers.Flatten(data_format="channels_last", dtype="float32")
    return keras.Sequential([*layers, flat, dense(features, gain, "relu")])


def _plain(side: int, gain: float) -> tuple[list[keras.Layer], int]:
    if side >= 36:
        return [_convolution(*each, gain, "relu", "valid") for each in _NATURE], 512
    small = [(16, 3, 2 if side >= 24 else 1), (32, 3, 2 if side >= 12 else 1)]
    return [_convolution(*each, gain, "relu") for each in small], 128


def _impala(width: float, gain: float) -> list[keras.Layer]:
    layers: list[keras.Layer] = []
    for filters in (max(1, round(width * each)) for each in _IMPALA):
        pool = keras.layers.MaxPooling2D(3, 2, "same", "channels_last", dtype="float32")
        layers += [_convolution(filters, 3, 1, 1.0), pool]
        layers += [ResidualBlock(filters, gain), ResidualBlock(filters, gain)]
    return [*layers, keras.layers.ReLU(dtype="float32")]


class ResidualBlock(Layer):
    """Its second convolution starts small, so that the variance does not grow with the depth."""

    def __init__(self, filters: int, gain: float) -> None:
        super().__init__(autocast=False)
        self.inner = _convolution(filters, 3, 1, gain, "relu")
        self.outer = _convolution(filters, 3, 1, 0.2 * gain)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.outer(self.inner(tf.nn.relu(x)))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape


def _convolution(
    filters: int,
    kernel: int,
    stride: int,
    gain: float,
    activation: str | None = None,
    padding: str = "same",
) -> keras.Layer:
    return keras.layers.Conv2D(
        filters,
        kernel,
        stride,
        padding=padding,
        data_format="channels_last",
        activation=activation,
        kernel_initializer=keras.initializers.Orthogonal(gain),
        dtype="float32",
    )
