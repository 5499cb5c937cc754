"""Normalises a set of items alike in every slot, for a network that shares weights between them.

With moments per slot, the same item would look different in a slot that training seldom filled.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.envs.items import Items
from tfppo.envs.spec import Spec
from tfppo.maths.moments import mean_and_variance, power_sums
from tfppo.networks.inputs.normalizer import Normalizer
from tfppo.networks.inputs.usage import Use

#: An input's elements as [before, slots, after].
Slots = tuple[int, int, int]
#: A feature's mean is brought to within this many deviations of zero.
_MARGIN = 3.0


def present(items: Items, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """[rows, room]: which of the `items` are real, by their raw or prepared `inputs`."""
    if items.mask:
        return inputs[items.mask]
    x = tf.cast(inputs[items.name], tf.float32)
    filled = tf.cast(tf.reduce_any(x != 0, list(range(2, len(x.shape)))), tf.float32)
    return tf.cumsum(filled, axis=1, reverse=True) > 0


def find_slots(spec: Spec, name: str, readers: Iterable[Use]) -> Slots | None:
    """The slots of a Box that is a set, or None. `readers` is what the network does with it.

    A set is a table, a vector that the network reshapes into one, or an array with an entry for
    each row of a table or each masked choice. All of its slots have the same bounds.
    """
    space = spec.inputs[name]
    assert isinstance(space, spaces.Box)
    shapes = {leaf.name: leaf.shape for leaf in spec.leaves if not leaf.among}
    shape = shapes[name]
    if len(shape) == 1:
        views = (op.outputs[0].shape[1:] for op, _ in readers if op.type == "Reshape")
        tables = (x for x in views if x.rank == 2 and x.num_elements() == shape[0] and x[1] > 1)
        shape = tuple(next(tables, shape))
    choices = set(spec.actions.counts.tolist()) if spec.mask_size else set()
    rows = {each[0] for each in (shape, *shapes.values()) if len(each) == 2}
    if not shape or shape[0] not in rows | choices:
        return None
    axis = int(len(shape) == 2 and shape[1] > shape[0] and shape[1] in choices)
    stack = space.low.size // math.prod(shape)
    slots = stack * math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    bounds = np.reshape([space.low, space.high], (2, *slots))
    return slots if slots[1] > 1 and (bounds == bounds[:, :, :1]).all() else None


class SetNormalizer(Normalizer):
    """One shift and scale per feature, from its nonzero values, whose mean square becomes 1.

    So padding stays 0 and does not count, and a flag stays 1.
    """

    def __init__(self, slots: Slots, name: str) -> None:
        super().__init__((slots[0], 1, slots[2]), name=name)
        self.slots = slots

    def call(self, x: tf.Tensor) -> tf.Tensor:
        items = tf.reshape(x, (-1, *self.slots))
        return tf.reshape(tf.where(items == 0, 0.0, super().call(items)), (-1, *x.shape[1:]))

    def _sums(self, x: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        items = tf.reshape(tf.cast(x, tf.float32), (-1, *self.slots))
        weight = weight[:, None, None, None] * tf.cast(items != 0, weight.dtype)
        return power_sums(items, weight, axis=[0, 2])[:, :, None]

    def _shift_and_scale(self, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, variance = mean_and_variance(sums)
        margin = tf.where(self._is_constant(mean, variance), tf.abs(mean), _MARGIN * variance**0.5)
        kept = tf.clip_by_value(mean, -margin, margin)
        square = kept * kept + variance
        return mean - kept, tf.where(square > 0, tf.math.rsqrt(square), tf.ones_like(square))
