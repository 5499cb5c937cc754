"""Adam on whitened gradients, which learns more from each rollout than Adam does."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

#: A kernel with more inputs than this gets plain Adam, since the cost grows with their square.
_MOST_INPUTS = 512
#: The weight that earlier steps keep in the covariance.
_MEMORY = 0.97
#: Added to each eigenvalue, as a share of their mean. It also keeps rounding from being amplified.
_DAMPING = 1e-3


class WhitenedAdam(keras.optimizers.Adam):
    """A layer's inputs are correlated, so a few directions dominate its kernel's gradient G.

    This evens them out: Adam gets (GGᵀ)^(-1/2) G, with a running sum for GGᵀ. That is one side of
    Shampoo (Gupta et al. 2018). The root stays fixed between calls of `refresh`.
    """

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        #: By the index of a kernel: its covariance and that one's inverse root.
        self._matrices = {}
        for index, variable in enumerate(variables):
            if 1 < (inputs := _inputs(variable.shape)) <= _MOST_INPUTS:
                self._matrices[index] = [
                    self.add_variable((inputs, inputs), start, name=f"{name}_{index}")
                    for name, start in (("covariance", "zeros"), ("root", "identity"))
                ]

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: Any) -> None:
        if matrices := self._matrices.get(self._get_variable_index(variable)):
            covariance, root = matrices
            flat = tf.reshape(gradient, (root.shape[0], -1))
            covariance.assign(_MEMORY * covariance + tf.matmul(flat, flat, transpose_b=True))
            gradient = tf.reshape(root.value @ flat, gradient.shape)
        super().update_step(gradient, variable, learning_rate)

    def refresh(self) -> None:
        """Takes the roots anew, scaled so that gradients keep their size."""
        for covariance, root in self._matrices.values():
            values, vectors = tf.linalg.eigh(tf.cast(covariance.value, tf.float64))
            mean = tf.reduce_mean(values)
            shares = tf.where(mean > 0, tf.nn.relu(values) / mean, 1)
            weights = tf.math.rsqrt(shares + _DAMPING)
            weights *= tf.math.rsqrt(tf.reduce_mean(shares * weights**2))
            whitening = tf.matmul(vectors * weights, vectors, transpose_b=True)
            root.assign(tf.cast(whitening, tf.float32))


def _inputs(shape: Sequence[int]) -> int:
    return tf.TensorShape(shape[:-1]).num_elements()
