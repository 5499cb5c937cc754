"""The Beta distribution over the bounds (Chou et al. 2017)."""

import math
import warnings
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfppo.distributions.base import Bounded, Distribution
from tfppo.distributions.noise import Noise

if TYPE_CHECKING:
    import tensorflow_probability as tfp

#: Each try of the Gamma sampler succeeds 19 times in 20 or more.
_TRIES = 4
#: Beyond a concentration of e¹⁰, float32 loses the density in the difference of its terms.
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
        return self._standard().log_prob((self.shrink(action) + 1) / 2) - self._log_range

    def entropy(self) -> tf.Tensor:
        return self._standard().entropy() + self._log_range

    def kl(self, other: Distribution) -> tf.Tensor:
        assert isinstance(other, Beta)
        return self._standard().kl_divergence(other._standard())

    @property
    def _log_range(self) -> np.ndarray:
        return np.log(self.radius) + np.float32(math.log(2))

    def _standard(self) -> "tfp.distributions.Beta":
        """TensorFlow Probability's Beta on (0, 1). Importing that takes a second, so it waits."""
        with warnings.catch_warnings(), tf.init_scope():
            warnings.simplefilter("ignore", DeprecationWarning)
            import tensorflow_probability as tfp

            beta = tfp.distributions.Beta
        return beta(self.alpha, self.beta)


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
