"""The protocol of a distribution."""

import abc
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfppo.distributions.noise import QUANTILES, Noise


class Distribution(abc.ABC):
    """Independent distributions, one per row and control. Every tensor here is [rows, controls].

    An instance has the controls' bounds as `low` and `high` [controls], and each of the
    `parameters` as an attribute of that name.
    """

    #: What the policy provides. `log_std` is a free weight, and the others come from the features.
    parameters: ClassVar[tuple[str, ...]] = ("mean", "log_std")
    #: Whether it places its samples between `low` and `high` itself, which must then be finite.
    #: Otherwise `scale_actions` applies to `mean` and `log_std`, and samples are clipped.
    bounded: ClassVar[bool] = False

    mean: tf.Tensor
    log_std: tf.Tensor

    def __init__(self, low: np.ndarray, high: np.ndarray, **parameters: tf.Tensor) -> None:
        self.low, self.high = low, high
        vars(self).update(parameters)

    @abc.abstractmethod
    def sample(self, noise: Noise) -> tf.Tensor:
        """An action. All its randomness comes from `noise`, so that runs and exports repeat."""

    @abc.abstractmethod
    def mode(self) -> tf.Tensor:
        """The action of a deterministic policy."""

    @abc.abstractmethod
    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        """The log-density of an action that `sample` gave."""

    @abc.abstractmethod
    def entropy(self) -> tf.Tensor:
        """The entropy, or an estimate of it that is not random."""

    def kl(self, other: "Distribution") -> tf.Tensor:
        """KL(self ‖ other), for another of the same class. Override it if you have a formula.

        The default averages over samples at fixed quantiles of the noise, so it is not random. Its
        gradient is the score function's, so `sample` need not be differentiable.
        """
        shape = tf.shape(getattr(self, self.parameters[0]))

        def log_ratio(point: tf.Tensor) -> tf.Tensor:
            action = tf.stop_gradient(self.sample(Noise.at_quantile(point, shape)))
            log_p = self.log_prob(action)
            fixed = tf.stop_gradient(log_p)
            return tf.exp(log_p - fixed) * (fixed - other.log_prob(action))

        kl = tf.reduce_mean(tf.vectorized_map(log_ratio, tf.range(QUANTILES)), axis=0)
        return kl - tf.stop_gradient(tf.minimum(kl, 0.0))


class Bounded(Distribution):
    """A distribution on (−1, 1), stretched to the bounds."""

    bounded = True

    def stretch(self, unit: tf.Tensor) -> tf.Tensor:
        return self.low + self.radius * (unit + 1)

    def shrink(self, action: tf.Tensor) -> tf.Tensor:
        """The inverse of `stretch`, kept off the ends, where rounding may have put an action."""
        unit = (action - self.low) / self.radius - 1
        return tf.clip_by_value(unit, -1 + 1e-6, 1 - 1e-6)

    @property
    def radius(self) -> np.ndarray:
        """Half the range. A control that has no range at all is clipped to its one value."""
        return np.where(self.high > self.low, self.high / 2 - self.low / 2, np.float32(1))
