"""From a raw input to the floats that a network reads."""

from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.config import Config
from tfppo.envs.spaces import categories, is_image, picture_axes
from tfppo.networks.layer import Part
from tfppo.networks.normalizer import CLIP, Normalizer


class Preprocessor(Part):
    """Prepares one input, `[rows, *space.shape]`.

    Discrete and MultiDiscrete become one-hot. Pictures and uint8 arrays are divided by their
    largest bound; other Boxes are standardised if the settings ask for it, except for the flat
    indices in `exempt`. Pictures come out as [rows, height, width, channels].
    """

    def __init__(self, space: Any, config: Config, exempt: list[int], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.factor = 1.0
        self.normalizer: Normalizer | None = None
        #: For one-hot inputs: the element that each output looks at, and the value it looks for.
        self.columns: np.ndarray | None = None
        self.values: np.ndarray | None = None
        self.axes = picture_axes(space, config)
        self.prepared_shape = space.shape or (1,)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts, starts = categories(space)
            self.columns = np.repeat(np.arange(len(counts)), counts)
            self.values = np.concatenate(list(map(np.arange, starts, starts + counts)))
            self.prepared_shape = self.values.shape
        elif isinstance(space, spaces.Box):
            bound = float(np.abs(np.array([space.low, space.high], float)).max(initial=1))
            if space.dtype == np.uint8 or (is_image(space) and bound <= 2**16):
                self.factor = 1 / bound
            elif config.normalize_observations:
                marked = np.isin(np.arange(space.low.size), exempt).reshape(space.shape)
                self.normalizer = Normalizer(space.shape, exempt=marked, name="normalizer")
                unlimited = np.finfo(np.float32).max
                self.limit = np.where(marked, unlimited, np.float32(CLIP)) if exempt else CLIP
        if self.axes is not None:
            sizes = [space.shape[axis] for axis in self.axes]
            self.prepared_shape = (*sizes[:2], int(np.prod(sizes[2:])))
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if self.columns is not None:
            flat = tf.reshape(tf.cast(x, tf.int64), (-1, self.columns[-1] + 1))
            return tf.cast(tf.gather(flat, self.columns, axis=1) == self.values, tf.float32)
        if self.axes is not None and self.normalizer is None:
            x = self._channels_last(x)  # Before the cast, while it is a quarter of the size.
        x = tf.cast(x, tf.float32)
        if self.normalizer is not None:
            x = tf.maximum(tf.minimum(self.normalizer(x), self.limit), -self.limit)
            x = x if self.axes is None else self._channels_last(x)
        return tf.reshape(x if self.factor == 1 else x * self.factor, (-1, *self.prepared_shape))

    def _channels_last(self, x: tf.Tensor) -> tf.Tensor:
        return tf.transpose(x, [0, *(axis + 1 for axis in self.axes or ())])
