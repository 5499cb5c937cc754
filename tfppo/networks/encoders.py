"""The built-in networks, from prepared inputs to features: the MLP and the CNNs."""

from collections.abc import Mapping

import keras
import tensorflow as tf

from tfppo.networks.layer import Layer, dense, flatten
from tfppo.networks.preprocessor import Preprocessor
from tfppo.networks.settings import NetworkSettings

#: Filters, kernel and stride of each convolution (Mnih et al. 2015), for 36 pixels or more.
_NATURE = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
#: The most numbers in one convolution's input. At 3.5 times this, oneDNN's gradient of a first
#: layer was 80 times slower per row.
_SLICE = 2**25


class Encoder(Layer):
    """With `convolve`, pictures go through a CNN each. All else is flattened.

    The MLP reads the lot, side by side. It is left out when there is nothing but one CNN's output.
    """

    def __init__(
        self, inputs: Mapping[str, Preprocessor], settings: NetworkSettings, convolve: bool
    ) -> None:
        super().__init__(name="encoder", autocast=False)
        self.keys = list(inputs)
        self.cnns = {
            key: _cnn(preprocessor.picture_shape, settings.hidden_gain)
            for key, preprocessor in inputs.items()
            if convolve and preprocessor.axes is not None
        }
        self._raw_pictures = {
            key: inputs[key].channels_last for key in self.cnns if inputs[key].raw
        }
        lone_picture = len(inputs) == len(self.cnns) == 1 and not settings.hidden_sizes
        widths = () if lone_picture else settings.widths
        self.hidden = [dense(width, settings.hidden_gain, settings.activation) for width in widths]

    def call(self, inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        parts = []
        for key in self.keys:
            x = tf.cast(inputs[key], tf.float32)
            if key in self._raw_pictures:
                x = self._raw_pictures[key](x)
            parts.append(_in_slices(self.cnns[key], x) if key in self.cnns else flatten(x))
        x = tf.concat(parts, axis=-1)
        for layer in self.hidden:
            x = layer(x)
        return {"features": x}


def _in_slices(cnn: keras.Sequential, x: tf.Tensor) -> tf.Tensor:
    rows, size = x.shape[0], max(1, _SLICE // x.shape[1:].num_elements())
    if rows is None or rows <= size:
        return cnn(x)
    return tf.concat([cnn(x[start : start + size]) for start in range(0, rows, size)], axis=0)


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
