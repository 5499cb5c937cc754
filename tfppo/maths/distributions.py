"""The distribution of an action: independent categorical heads and Gaussian controls."""

from collections.abc import Iterable, Mapping

import tensorflow as tf
import tensorflow_probability as tfp

#: The logit of an illegal choice: its probability is exactly 0, and 0 times it is finite.
ILLEGAL = -1e9


class ActionDistribution:
    """From a policy's `logits` [rows, heads, width] and its `mean` and `log_std` [rows, size]."""

    def __init__(self, parameters: Mapping[str, tf.Tensor], legal: tf.Tensor | None = None) -> None:
        self._parts = {}
        if "logits" in parameters:
            logits = parameters["logits"]
            self._logits = logits if legal is None else tf.where(legal, logits, ILLEGAL)
            self._parts["discrete"] = tfp.distributions.Categorical(logits=self._logits)
        if "mean" in parameters:
            self._mean, self._std = parameters["mean"], tf.exp(parameters["log_std"])
            self._parts["continuous"] = tfp.distributions.Normal(self._mean, self._std)

    def log_prob(self, action: Mapping[str, tf.Tensor], groups: Iterable[slice]) -> tf.Tensor:
        """[rows, groups], where each group is some columns of the heads followed by the controls."""
        columns = tf.concat([part.log_prob(action[kind]) for kind, part in self._parts.items()], -1)
        return tf.stack([tf.reduce_sum(columns[:, group], -1) for group in groups], axis=-1)

    def entropy(self) -> tf.Tensor:
        """[rows]"""
        return tf.add_n([tf.reduce_sum(part.entropy(), -1) for part in self._parts.values()])

    def choose(self, noise: Mapping[str, tf.Tensor] | None = None) -> dict[str, tf.Tensor]:
        """The most likely action or, with Gumbel and normal `noise` drawn beforehand, a sample."""
        action = {}
        if "discrete" in self._parts:
            action["discrete"] = tf.argmax(self._logits + (noise["discrete"] if noise else 0.0), -1)
        if "continuous" in self._parts:
            action["continuous"] = self._mean + (self._std * noise["continuous"] if noise else 0.0)
        return action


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
