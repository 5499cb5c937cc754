"""A Gaussian squashed into the bounds (Haarnoja et al. 2018, appendix C)."""

import math

import numpy as np
import tensorflow as tf

from tfppo.distributions.base import Bounded, Distribution
from tfppo.distributions.gaussian import Gaussian
from tfppo.distributions.noise import Noise

#: Gauss-Hermite quadrature: E f(z) ≈ Σ weight × f(node) for a standard normal z.
_NODES, _WEIGHTS = np.array(np.polynomial.hermite_e.hermegauss(16), np.float32)
_WEIGHTS /= _WEIGHTS.sum()


class TanhGaussian(Bounded):
    """tanh(u), for a Gaussian u of that `mean` and `log_std`."""

    def sample(self, noise: Noise) -> tf.Tensor:
        return self.stretch(tf.tanh(self._gaussian.sample(noise)))

    def mode(self) -> tf.Tensor:
        """The median, which is the usual choice: the density itself may peak at the bounds."""
        return self.stretch(tf.tanh(self.mean))

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        unit = self.shrink(action)
        above, below = tf.math.log(1 + unit), tf.math.log(1 - unit)
        u = 0.5 * (above - below)
        return self._gaussian.log_prob(u) - above - below - np.log(self.radius)

    def entropy(self) -> tf.Tensor:
        """The Gaussian's, plus E log(1 − tanh² u)."""
        u = self.mean[..., None] + tf.exp(self.log_std)[..., None] * _NODES
        log_slope = 2 * (math.log(2) - u - tf.nn.softplus(-2 * u))
        squeeze = tf.reduce_sum(_WEIGHTS * log_slope, -1)
        return self._gaussian.entropy() + squeeze + np.log(self.radius)

    def kl(self, other: Distribution) -> tf.Tensor:
        """That of the Gaussians, since both are squashed alike."""
        return self._gaussian.kl(other)

    @property
    def _gaussian(self) -> Gaussian:
        return Gaussian(self.low, self.high, mean=self.mean, log_std=self.log_std)
