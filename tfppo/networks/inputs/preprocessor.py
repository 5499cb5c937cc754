"""Turns a raw input into the numbers that a network reads."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.envs.spaces import (
    Present,
    categories,
    is_image,
    is_large,
    picture_axes,
    shape_of,
    stored_dtype,
)
from tfppo.envs.spec import MAX_CATEGORIES, Spec
from tfppo.errors import UsageError
from tfppo.maths.loops import where_rows
from tfppo.networks.inputs.normalizer import CLIP, Normalizer
from tfppo.networks.inputs.sets import SetNormalizer, Slots
from tfppo.networks.layer import Layer
from tfppo.networks.settings import NetworkSettings

#: The rows that parts are tried on when they are made.
PROBE_ROWS = 2


class Preprocessor(Layer):
    """Prepares the input called `name`, `[rows, *space.shape]`.

    Discrete and MultiDiscrete become one-hot. Pictures and uint8 arrays are divided by their
    largest bound. If the settings ask for it, pictures are standardised, and so are other Boxes
    but for the element that chooses an expert, or as a set with those `slots`. Pictures come out
    as [rows, height, width, channels]. A raw input stays as it is.

    In a set, `[rows, room, *space.shape]`, all items are prepared alike, and the padding is zeros.
    """

    def __init__(
        self,
        spec: Spec,
        name: str,
        settings: NetworkSettings,
        raw: bool = False,
        slots: Slots | None = None,
    ) -> None:
        super().__init__(autocast=False, name=name)
        self.space = space = spec.inputs[name]
        self.items, self._room = spec.set_of.get(name), spec.first_rooms.get(name)
        self.raw = raw or name in spec.raw_inputs
        #: Makes the preprocessor that leaves this input as it is.
        self.as_it_is = functools.partial(Preprocessor, spec, name, settings, raw=True)
        paths = ["_".join(map(str, leaf.path)) for leaf in spec.leaves if leaf.name == name]
        #: Shorter names by which a user's network may ask for it.
        self.aliases = (name.partition("_")[2], *paths)
        self.factor = 1.0
        self.normalizer: Normalizer | None = None
        self.limit: np.ndarray | float = CLIP
        self.one_hot = not self.raw and isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        stacked = spec.frame_stack > 1
        self.axes = picture_axes(space, stacked, settings.grids_as_images, settings.image_layout)
        self.prepared_shape: tuple[Any, ...] = space.shape or (1,) * (type(space) is not Present)
        if self.items:
            self.axes, is_box = None, self.items.mask is None
            slots = (1, 1, math.prod(shape_of(space))) if is_box else None
        self.prepared_dtype = stored_dtype(space).name if self.raw else "float32"
        if self.axes is not None:
            sizes = [self.prepared_shape[axis] for axis in self.axes]
            self.picture_shape = (*sizes[:2], int(np.prod(sizes[2:])))
        #: The flat indices of the element that chooses an expert, in every stacked frame.
        self.exempt: tuple[int, ...] = ()
        if settings.num_experts > 1 and (task := spec.locate(settings.expert_key))[0] == name:
            size = math.prod(self.prepared_shape)
            stride = size // spec.frame_stack
            self.exempt = tuple(range(task[1] % stride, size, stride))
        if not self.raw:
            self._choose_scaling(space, settings, slots)
        self._item_shape = self.prepared_shape
        self.prepared_shape = (None,) * bool(self.items) + self.prepared_shape
        self.built = True

    @property
    def is_large(self) -> bool:
        """Whether it has too many categories to be one-hot with any profit."""
        return self.one_hot and is_large(self.space)

    @property
    def is_integer(self) -> bool:
        """Whether the input is of integers, other than a picture's, and is converted."""
        is_box = isinstance(self.space, spaces.Box) and not self.raw and self.axes is None
        return self.one_hot or (is_box and stored_dtype(self.space).kind in "iu")

    @property
    def is_raw_grid(self) -> bool:
        """Whether it passes on a grid of whole numbers as they are."""
        return self.raw and len(self.prepared_shape) > 1 and stored_dtype(self.space).kind in "iu"

    @property
    def is_ids(self) -> bool:
        """Whether its integers are likely to be tokens, and not a few choices or bytes."""
        return self.is_large if self.one_hot else self.is_integer and self.space.dtype != np.uint8

    def _choose_scaling(
        self, space: spaces.Space, settings: NetworkSettings, slots: Slots | None
    ) -> None:
        if self.one_hot:
            self.prepared_shape = (sum(map(int, categories(space)[0])),)
        elif isinstance(space, spaces.Box):
            bound = float(np.abs(np.array([space.low, space.high], float)).max(initial=1))
            is_bounded = space.dtype == np.uint8 or (is_image(space) and bound <= 2**16)
            by_pixel = settings.normalize_images and self.axes is not None
            if is_bounded and by_pixel:  # A change of one grey level is at most one deviation.
                self.normalizer = Normalizer(
                    space.shape, epsilon=(bound / 255) ** 2, unit=bound, name="normalizer"
                )
            elif is_bounded:
                self.factor = 1 / bound
            elif slots and settings.normalize_observations:
                self.normalizer = SetNormalizer(slots, name="normalizer")
            elif settings.normalize_observations or by_pixel:
                marked = np.isin(np.arange(space.low.size), self.exempt).reshape(space.shape)
                self.normalizer = Normalizer(space.shape, exempt=marked, name="normalizer")
                unlimited = np.finfo(np.float32).max
                self.limit = np.where(marked, unlimited, np.float32(CLIP)) if self.exempt else CLIP
        if self.axes is not None:
            self.prepared_shape = self.picture_shape

    def read(self, observation: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Its own input among the `observation`'s, prepared."""
        x = observation[self.name]
        if self.items is None:
            return self(x)
        room = tf.shape(x)[1] if x.shape[1] is None else x.shape[1]
        x = self(tf.reshape(x, (-1, *shape_of(self.space))))
        if self.items.mask not in (None, self.name):
            x = where_rows(observation[self.items.mask], x, tf.zeros_like(x))
        return tf.reshape(x, (-1, room, *self._item_shape))

    def measure(self, observation: Mapping[str, tf.Tensor], weight: tf.Tensor) -> tf.Tensor:
        """What its normaliser absorbs from rows [time, lane]. Each real item counts as a row."""
        assert self.normalizer is not None
        x = observation[self.name]
        if self.items:
            real = observation[self.items.mask] if self.items.mask else tf.ones(x.shape[:3])
            x = tf.reshape(x, (x.shape[0], -1, *shape_of(self.space)))
            weight = tf.reshape(weight[..., None] * tf.cast(real, weight.dtype), x.shape[:2])
        return self.normalizer.measure(x, weight)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        if self.raw:
            return tf.reshape(x, (-1, *self._item_shape))
        if self.one_hot:
            counts, starts = categories(self.space)
            columns = np.repeat(np.arange(len(counts)), counts)
            values = np.arange(len(columns)) + (starts + counts - np.cumsum(counts))[columns]
            flat = tf.reshape(tf.cast(x, tf.int64), (-1, len(counts)))
            return tf.cast(tf.gather(flat, columns, axis=1) == values, tf.float32)
        if self.axes is not None and self.normalizer is None:
            x = self.channels_last(x)  # Before the cast, while it is a quarter of the size.
        x = tf.cast(x, tf.float32)
        if self.normalizer is not None:
            x = tf.maximum(tf.minimum(self.normalizer(x), self.limit), -self.limit)
            x = x if self.axes is None else self.channels_last(x)
        return tf.reshape(x if self.factor == 1 else x * self.factor, (-1, *self._item_shape))

    def channels_last(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.transpose(x, [0, *(axis + 1 for axis in self.axes or ())])
        return tf.reshape(x, (-1, *self.picture_shape))

    def blank(self) -> tf.Tensor:
        """A few prepared rows of zeros, to build a network with. A set's items are all real."""
        shape = (PROBE_ROWS, *(size or self._room for size in self.prepared_shape))
        return tf.cast(tf.fill(shape, isinstance(self.space, Present)), self.prepared_dtype)


def integers_for(
    keys: Collection[str], inputs: Mapping[str, Preprocessor]
) -> dict[str, Preprocessor]:
    """The preprocessors for a network that takes the inputs of those `keys` as they are."""
    chosen = {key: each.as_it_is() if key in keys else each for key, each in inputs.items()}
    for key, each in chosen.items():
        if each.one_hot and (size := each.prepared_shape[-1]) > MAX_CATEGORIES:
            raise UsageError(
                f"{key} would be a one-hot input of {size:,} entries, beyond the limit of "
                f"{MAX_CATEGORIES:,}. Set `embedding_size`, or give your network an Embedding."
            )
    return chosen
