"""The base of our own layers."""

from typing import Any

import keras


class Part(keras.layers.Layer):
    """A layer that knows its shapes when it is made. Its sublayers build on their first call."""

    def build(self, input_shape: Any = None) -> None:
        """There is nothing left to do, which Keras wants to be told."""
