"""Turns a raw input into the numbers that a network reads."""

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.envs.spaces import categories, is_image, picture_axes, stored_dtype
from tfppo.envs.spec import Spec
from tfppo.networks.layer import Layer
from tfppo.networks.normalizer import CLIP, Normalizer
from tfppo.networks.settings import NetworkSettings

#: The rows that parts are tried on when they are made.
PROBE_ROWS = 2


class Preprocessor(Layer):
    """Prepares the input called `name`, `[rows, *space.shape]`.

    Discrete and MultiDiscrete become one-hot. Pictures and uint8 arrays are divided by their
    largest bound; other Boxes are standardised if the settings ask for it, except for the flat
    indices in `exempt`. Pictures come out as [rows, height, width, channels]. A raw input stays
    as it is.
    """

    def __init__(self, spec: Spec, name: str, settings: NetworkSettings, exempt: list[int]) -> None:
        super().__init__(autocast=False, name=name)
        space, self.raw = spec.inputs[name], name in spec.raw_inputs
        paths = ["_".join(map(str, leaf.path)) for leaf in spec.leaves if leaf.name == name]
        #: Shorter names by which a user's network may ask for it.
        self.aliases = (name.partition("_")[2], *paths)
        self.factor = 1.0
        self.normalizer: Normalizer | None = None
        #: For one-hot inputs: the element that each output looks at, and the value it looks for.
        self.columns: np.ndarray | None = None
        self.values: np.ndarray | None = None
        stacked = spec.frame_stack > 1
        self.axes = picture_axes(space, stacked, settings.grids_as_images, settings.image_layout)
        self.prepared_shape = space.shape or (1,)
        self.prepared_dtype = stored_dtype(space).name if self.raw else "float32"
        if self.axes is not None:
            sizes = [self.prepared_shape[axis] for axis in self.axes]
            self.picture_shape = (*sizes[:2], int(np.prod(sizes[2:])))
        if not self.raw:
            self._choose_scaling(space, settings.normalize_observations, exempt)
        self.built = True

    def _choose_scaling(self, space: spaces.Space, normalize: bool, exempt: list[int]) -> None:
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            counts, starts = categories(space)
            self.columns = np.repeat(np.arange(len(counts)), counts)
            self.values = np.concatenate(list(map(np.arange, starts, starts + counts)))
            self.prepared_shape = self.values.shape
        elif isinstance(space, spaces.Box):
            bound = float(np.abs(np.array([space.low, space.high], float)).max(initial=1))
            if space.dtype == np.uint8 or (is_image(space) and bound <= 2**16):
                self.factor = 1 / bound
            elif normalize:
                marked = np.isin(np.arange(space.low.size), exempt).reshape(space.shape)
                self.normalizer = Normalizer(space.shape, exempt=marked, name="normalizer")
                unlimited = np.finfo(np.float32).max
                self.limit = np.where(marked, unlimited, np.float32(CLIP)) if exempt else CLIP
        if self.axes is not None:
            self.prepared_shape = self.picture_shape

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if self.raw:
            return tf.reshape(x, (-1, *self.prepared_shape))
        if self.columns is not None:
            flat = tf.reshape(tf.cast(x, tf.int64), (-1, self.columns[-1] + 1))
            return tf.cast(tf.gather(flat, self.columns, axis=1) == self.values, tf.float32)
        if self.axes is not None and self.normalizer is None:
            x = self.channels_last(x)  # Before the cast, while it is a quarter of the size.
        x = tf.cast(x, tf.float32)
        if self.normalizer is not None:
            x = tf.maximum(tf.minimum(self.normalizer(x), self.limit), -self.limit)
            x = x if self.axes is None else self.channels_last(x)
        return tf.reshape(x if self.factor == 1 else x * self.factor, (-1, *self.prepared_shape))

    def channels_last(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.transpose(x, [0, *(axis + 1 for axis in self.axes or ())])
        return tf.reshape(x, (-1, *self.picture_shape))

    def blank(self) -> tf.Tensor:
        """A few prepared rows of zeros, to build a network with."""
        return tf.zeros((PROBE_ROWS, *self.prepared_shape), self.prepared_dtype)
