"""The distribution of a whole action: its discrete heads and its continuous controls."""

from collections.abc import Iterable, Mapping

import tensorflow as tf

from tfppo.distributions.base import Distribution
from tfppo.distributions.noise import Noise

#: `discrete` [rows, heads] and `continuous` [rows, controls], as far as the action has them.
Sample = dict[str, tf.Tensor]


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
