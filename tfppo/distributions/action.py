"""The distribution of an action: independent categorical heads and Gaussian controls."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

#: The logit of an illegal choice: its probability is exactly 0, and 0 times it is finite.
ILLEGAL = -1e9


class ActionDistribution:
    """From a policy's `logits` [rows, heads, width] and its `mean` and `log_std` [rows, size].

    `log_prob` and `entropy` are TensorFlow Probability's. What an export needs does without it.
    """

    def __init__(self, parameters: Mapping[str, tf.Tensor], legal: tf.Tensor | None = None) -> None:
        self._logits, self._mean = parameters.get("logits"), parameters.get("mean")
        self._log_std = parameters.get("log_std")
        if self._logits is not None and legal is not None:
            self._logits = tf.where(legal, self._logits, ILLEGAL)

    def log_prob(self, action: Mapping[str, tf.Tensor], groups: Iterable[slice]) -> tf.Tensor:
        """[rows, groups]. A group is some columns of the heads followed by the controls."""
        columns = tf.concat([part.log_prob(action[k]) for k, part in self._parts().items()], -1)
        return tf.stack([tf.reduce_sum(columns[:, group], -1) for group in groups], axis=-1)

    def entropy(self) -> tf.Tensor:
        """[rows]"""
        return tf.add_n([tf.reduce_sum(part.entropy(), -1) for part in self._parts().values()])

    def choose(self, noise: Mapping[str, tf.Tensor] | None = None) -> dict[str, tf.Tensor]:
        """The most likely action or, with Gumbel and normal `noise` drawn beforehand, a sample."""
        action = {}
        if self._logits is not None:
            scores = self._logits + noise["discrete"] if noise else self._logits
            action["discrete"] = tf.argmax(scores, -1)
        if self._mean is not None:
            spread = tf.exp(self._log_std) * noise["continuous"] if noise else 0.0
            action["continuous"] = self._mean + spread
        return action

    def log_prob_of_choice(self, noise: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """[rows]: the joint log-probability of `choose(noise)`."""
        columns = []
        if self._logits is not None:
            chosen = tf.one_hot(self.choose(noise)["discrete"], self._logits.shape[-1])
            columns.append(tf.reduce_sum(chosen * tf.nn.log_softmax(self._logits), -1))
        if self._mean is not None:
            squares = tf.square(noise["continuous"])
            columns.append(-0.5 * (squares + math.log(2 * math.pi)) - self._log_std)
        return tf.reduce_sum(tf.concat(columns, -1), -1)

    def _parts(self) -> dict[str, Any]:
        parts = {}
        if self._logits is not None:
            parts["discrete"] = tfp.distributions.Categorical(logits=self._logits)
        if self._mean is not None:
            parts["continuous"] = tfp.distributions.Normal(self._mean, tf.exp(self._log_std))
        return parts


def draw_noise(
    seed: tf.Tensor, batch: tuple[int, ...], heads: int, width: int, size: int
) -> dict[str, tf.Tensor]:
    """Noise for `choose`, from a stateless seed."""
    seeds, noise = tf.random.split(seed, 2), {}
    if heads:
        uniform = tf.random.stateless_uniform((*batch, heads, width), seeds[0], minval=1e-20)
        noise["discrete"] = -tf.math.log(-tf.math.log(uniform))
    if size:
        noise["continuous"] = tf.random.stateless_normal((*batch, size), seeds[1])
    return noise
