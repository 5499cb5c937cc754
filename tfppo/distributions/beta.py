"""The Beta distribution over the bounds (Chou et al. 2017)."""

import numpy as np
import tensorflow as tf

from tfppo.distributions.base import Bounded, Distribution
from tfppo.distributions.noise import Noise

#: Each try of the Gamma sampler succeeds 19 times in 20 or more.
_TRIES = 4
#: Beyond a concentration of e¹⁰, the rounding of α and β to float32 shows in the density.
_LEAST_LOG_STD = -5.0


class Beta(Bounded):
    """Its peak is at tanh(`mean`), and its deviation nears exp(`log_std`) as that gets small.

    Both are in half-ranges. α and β stay above 1, so there is one peak.
    """

    def __init__(self, low: np.ndarray, high: np.ndarray, **parameters: tf.Tensor) -> None:
        super().__init__(low, high, **parameters)
        concentration = tf.exp(-2 * tf.maximum(self.log_std, _LEAST_LOG_STD))
        self.alpha = 1 + concentration * tf.sigmoid(2 * self.mean)
        self.beta = 1 + concentration * tf.sigmoid(-2 * self.mean)

    def sample(self, noise: Noise) -> tf.Tensor:
        x, y = _gamma(self.alpha, noise), _gamma(self.beta, noise)
        return self.stretch((x - y) / (x + y))

    def mode(self) -> tf.Tensor:
        return self.stretch(tf.tanh(self.mean))

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        x = (tf.cast(self.shrink(action), tf.float64) + 1) / 2
        log_density = self._log_density(tf.math.log(x), tf.math.log(1 - x))
        return log_density - np.log(2 * self.radius)

    def entropy(self) -> tf.Tensor:
        return np.log(2 * self.radius) - self._log_density(*self._expected_logs())

    def kl(self, other: Distribution) -> tf.Tensor:
        assert isinstance(other, Beta)
        logs = self._expected_logs()
        return self._log_density(*logs) - other._log_density(*logs)

    def _log_density(self, log_x: tf.Tensor, log_rest: tf.Tensor) -> tf.Tensor:
        """On (0, 1), from log x and log(1 − x). Its large terms cancel, so they are float64."""
        a, b = tf.cast(self.alpha, tf.float64), tf.cast(self.beta, tf.float64)
        log_beta = tf.math.lgamma(a) + tf.math.lgamma(b) - tf.math.lgamma(a + b)
        return tf.cast((a - 1) * log_x + (b - 1) * log_rest - log_beta, tf.float32)

    def _expected_logs(self) -> tuple[tf.Tensor, tf.Tensor]:
        """E log x and E log(1 − x), in which the log-density is linear."""
        a, b = tf.cast(self.alpha, tf.float64), tf.cast(self.beta, tf.float64)
        total = tf.math.digamma(a + b)
        return tf.math.digamma(a) - total, tf.math.digamma(b) - total


def _gamma(shape: tf.Tensor, noise: Noise) -> tf.Tensor:
    """A Gamma sample for `shape` ≥ 1, by rejection (Marsaglia and Tsang 2000)."""
    d = shape - 1 / 3
    result = d
    for _ in range(_TRIES):
        z = noise.normal()
        v = tf.maximum(1 + z * tf.math.rsqrt(9 * d), 1e-10) ** 3
        accepted = tf.math.log(noise.uniform()) < 0.5 * z * z + d * (1 - v + tf.math.log(v))
        result = tf.where(accepted, d * v, result)
    return result
