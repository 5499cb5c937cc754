"""The distribution of a whole action: its discrete heads and its continuous controls."""

from collections.abc import Iterable, Mapping

import tensorflow as tf

from tfppo.distributions.base import Distribution
from tfppo.distributions.noise import Noise

#: `discrete` [rows, heads] and `continuous` [rows, controls], as far as the action has them.
Sample = dict[str, tf.Tensor]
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


class ActionDistribution:
    """Independent `parts`, under the keys of a `Sample`."""

    def __init__(self, parts: Mapping[str, Distribution]) -> None:
        self.parts = dict(parts)

    def sample(self, noise: Noise) -> Sample:
        return {kind: part.sample(noise) for kind, part in self.parts.items()}

    def mode(self) -> Sample:
        return {kind: part.mode() for kind, part in self.parts.items()}

    def log_prob(
        self, action: Mapping[str, tf.Tensor], groups: Iterable[slice] | None = None
    ) -> tf.Tensor:
        """[rows], or [rows, groups]. A group is some columns of the heads, then the controls."""
        columns = tf.concat([part.log_prob(action[kind]) for kind, part in self.parts.items()], -1)
        if groups is None:
            return tf.reduce_sum(columns, -1)
        return tf.stack([tf.reduce_sum(columns[:, group], -1) for group in groups], axis=-1)

    def entropy(self) -> tf.Tensor:
        """[rows]"""
        return tf.add_n([tf.reduce_sum(part.entropy(), -1) for part in self.parts.values()])

    def kl(self, other: "ActionDistribution") -> tf.Tensor:
        """[rows]: KL(self ‖ other)."""
        divergences = [part.kl(other.parts[kind]) for kind, part in self.parts.items()]
        return tf.add_n([tf.reduce_sum(each, -1) for each in divergences])
