"""Running standardisation, for observations, rewards and value targets alike."""

import keras
import numpy as np
import tensorflow as tf

from tfppo.maths.loops import merge_axes, scan
from tfppo.maths.moments import mean_and_variance, power_sums
from tfppo.networks.layer import Layer

#: Normalised observations and rewards are clipped to this many deviations, as in baselines.
CLIP = 10.0
#: More numbers than this are measured a step at a time, since the sums take copies in float64.
_AT_ONCE = 2**22


class Normalizer(Layer):
    """`(x - shift) * scale` by running moments. Only `absorb` changes them.

    `memory` is the weight that old data keeps at each `absorb`. An element that has never varied
    is taken to deviate by `unit`, and those marked in `exempt` are left as they are.
    """

    def __init__(
        self,
        shape: tuple[int, ...] = (),
        *,
        memory: float = 1.0,
        epsilon: float = 1e-8,
        exempt: np.ndarray | bool = False,
        unit: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.memory, self.epsilon, self.exempt, self.unit = memory, epsilon, exempt, unit

        def weight(name: str, shape: tuple[int, ...], start: float, dtype: str) -> keras.Variable:
            fill = keras.initializers.Constant(start)
            return self.add_weight(shape, fill, dtype, trainable=False, autocast=False, name=name)

        self.sums = weight("sums", (3, *shape), 0.0, "float64")
        self.shift = weight("shift", shape, 0.0, "float32")
        self.scale = weight("scale", shape, 1 / unit, "float32")
        self.built = True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return (x - self.shift.value) * self.scale.value

    def invert(self, x: tf.Tensor) -> tf.Tensor:
        return x / self.scale.value + self.shift.value

    @property
    def is_cold(self) -> bool:
        """Whether it has seen no data, and so only divides by `unit`."""
        return not self.sums.numpy()[0].any()

    def hold(self) -> None:
        """Keeps a cold one as it is, as if it had seen endless data of that deviation around 0."""
        self.sums.assign([np.full(self.shift.shape, 1e30 * x) for x in (1, 0, self.unit**2)])

    def measure(self, x: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        """What `absorb` takes, for `x` [time, lane, ...] with rows weighted by `weight`."""
        if x.shape.num_elements() <= _AT_ONCE:
            return self._sums(merge_axes(x), merge_axes(weight))
        start = tf.zeros_like(self.sums.value)
        return scan(lambda sums, step: (sums + self._sums(*step), ()), start, (x, weight), ())[0]

    def absorb(self, sums: tf.Tensor) -> None:
        sums = tf.where(sums[0] > 0, self.memory * self.sums.value + sums, self.sums.value)
        shift, scale = self._shift_and_scale(sums)
        self.sums.assign(sums)
        self.shift.assign(tf.where(self.exempt, 0.0, tf.cast(shift, tf.float32)))
        self.scale.assign(tf.where(self.exempt, 1 / self.unit, tf.cast(scale, tf.float32)))

    def _sums(self, x: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        return power_sums(x, tf.reshape(weight, [-1, *[1] * len(self.shift.shape)]), axis=0)

    def _shift_and_scale(self, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, variance = mean_and_variance(sums)
        scale = tf.math.rsqrt(variance + self.epsilon)
        return mean, tf.where(self._is_constant(mean, variance), np.float64(1 / self.unit), scale)

    @staticmethod
    def _is_constant(mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        return variance <= 1e-13 * mean * mean  # Down to the rounding of the sums.
