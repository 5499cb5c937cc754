"""The Gaussian, which is the default for Box actions."""

import math

import tensorflow as tf

from tfppo.distributions.base import Distribution
from tfppo.distributions.noise import Noise

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


class Gaussian(Distribution):
    """Unbounded. The environment gets its samples clipped, and the buffer as they are."""

    def sample(self, noise: Noise) -> tf.Tensor:
        return self.mean + tf.exp(self.log_std) * noise.normal()

    def mode(self) -> tf.Tensor:
        return self.mean

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        z = (action - self.mean) * tf.exp(-self.log_std)
        return -0.5 * tf.square(z) - self.log_std - _LOG_SQRT_TAU

    def entropy(self) -> tf.Tensor:
        return self.log_std + (0.5 + _LOG_SQRT_TAU)

    def kl(self, other: Distribution) -> tf.Tensor:
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) * tf.exp(-other.log_std)
        return 0.5 * (tf.exp(2 * log_ratio) + tf.square(z) - 1) - log_ratio
