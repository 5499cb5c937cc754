"""The distribution of the discrete heads."""

import tensorflow as tf

from tfppo.distributions.base import Distribution
from tfppo.distributions.noise import Noise

#: The logit of an illegal choice: its probability is exactly 0, and 0 times it is finite.
ILLEGAL = -1e9


class Categorical(Distribution):
    """One choice per head, from `logits` [rows, heads, width], among those that are `legal`."""

    parameters = ("logits",)

    def __init__(self, logits: tf.Tensor, legal: tf.Tensor | None = None) -> None:
        self.logits = logits if legal is None else tf.where(legal, logits, ILLEGAL)

    def sample(self, noise: Noise) -> tf.Tensor:
        return tf.argmax(self.logits + noise.gumbel(), -1)

    def mode(self) -> tf.Tensor:
        return tf.argmax(self.logits, -1)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(tf.cast(action, tf.int32), self.logits.shape[-1])
        return tf.reduce_sum(chosen * tf.nn.log_softmax(self.logits), -1)

    def entropy(self) -> tf.Tensor:
        log_p = tf.nn.log_softmax(self.logits)
        return -tf.reduce_sum(tf.exp(log_p) * log_p, -1)

    def kl(self, other: Distribution) -> tf.Tensor:
        assert isinstance(other, Categorical)
        log_p, log_q = tf.nn.log_softmax(self.logits), tf.nn.log_softmax(other.logits)
        return tf.reduce_sum(tf.exp(log_p) * (log_p - log_q), -1)
