"""Discrete heads that choose in turn, each given the choices of some earlier ones."""

from collections.abc import Sequence

import tensorflow as tf

from tfppo.distributions.action import ILLEGAL
from tfppo.distributions.base import Distribution
from tfppo.distributions.noise import Noise


class Chain(Distribution):
    """p(a) = Π p(aₖ | earlier choices), from a table of `logits` for each head.

    A table is [rows, choices of each head in its context..., own choices], where an axis may have
    length 1. The next one lacks its `dropped` axes. All results are [rows, heads], and sum to the
    exact value for the whole action, by the chain rule.
    """

    parameters = ("logits",)

    def __init__(
        self,
        logits: Sequence[tf.Tensor],
        legal: Sequence[tf.Tensor] | None,
        contexts: Sequence[Sequence[int]],
        dropped: Sequence[Sequence[int]],
    ) -> None:
        if legal is not None:
            logits = [tf.where(ok, x, ILLEGAL) for ok, x in zip(legal, logits, strict=True)]
        #: Flat, for comparing two forms of one policy.
        self.logits = tf.concat([tf.reshape(x, (tf.shape(x)[0], -1)) for x in logits], 1)
        self._log_p = [tf.nn.log_softmax(x) for x in logits]
        self._contexts, self._dropped = contexts, dropped

    def sample(self, noise: Noise) -> tf.Tensor:
        return self._choose(noise.gumbel())

    def mode(self) -> tf.Tensor:
        """Each head's likeliest choice in turn."""
        return self._choose(None)

    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        chosen = tf.unstack(action, len(self._log_p), axis=1)
        return tf.stack([_row(self._given(k, chosen), x) for k, x in enumerate(chosen)], 1)

    def entropy(self) -> tf.Tensor:
        return -self._expected(self._log_p)

    def kl(self, other: Distribution) -> tf.Tensor:
        assert isinstance(other, Chain)
        return self._expected([p - q for p, q in zip(self._log_p, other._log_p, strict=True)])

    def _given(self, head: int, chosen: Sequence[tf.Tensor]) -> tf.Tensor:
        """[rows, choices]: a head's log-probabilities, once the earlier ones have `chosen`."""
        log_p = self._log_p[head]
        for earlier in self._contexts[head]:
            log_p = log_p[:, 0] if log_p.shape[1] == 1 else _row(log_p, chosen[earlier])
        return log_p

    def _choose(self, gumbel: tf.Tensor | None) -> tf.Tensor:
        chosen: list[tf.Tensor] = []
        for head in range(len(self._log_p)):
            scores = self._given(head, chosen)
            if gumbel is not None:
                scores += gumbel[:, head, : _length(scores)]
            chosen.append(tf.argmax(scores, -1))
        return tf.stack(chosen, 1)

    def _expected(self, values: Sequence[tf.Tensor]) -> tf.Tensor:
        """The mean of each head's table of `values`, over its choices and the earlier ones."""
        reached, means = tf.ones(()), []
        for log_p, value, dropped in zip(self._log_p, values, self._dropped, strict=True):
            joint = tf.expand_dims(reached, -1) * tf.exp(log_p)
            means.append(tf.reduce_sum(joint * value, list(range(1, len(joint.shape)))))
            reached = tf.reduce_sum(joint, list(dropped))
        return tf.stack(means, 1)


def _length(table: tf.Tensor) -> int | tf.Tensor:
    return table.shape[1] or tf.shape(table)[1]


def _row(table: tf.Tensor, choice: tf.Tensor) -> tf.Tensor:
    """`table[i, choice[i]]` for each i, with a gradient that is dense."""
    chosen = tf.one_hot(tf.cast(choice, tf.int32), _length(table))
    for _ in table.shape[2:]:
        chosen = tf.expand_dims(chosen, -1)
    return tf.reduce_sum(chosen * table, 1)
