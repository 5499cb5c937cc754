"""Everything that couples the rows of a minibatch, computed before it is split.

Once each row has its weight and its standardised advantage, the loss is a plain sum over rows.
That is why any split, into microbatches or over workers, gives the same update.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.config import Config
from tfppo.maths.moments import mean_and_variance, power_sums
from tfppo.rollout import Rollout
from tfppo.rollouts.batches import BatchSizes
from tfppo.rollouts.buffer import Buffer


class Masks(NamedTuple):
    """[..., experts]: how much a row counts in each expert's terms."""

    policy: tf.Tensor
    value: tf.Tensor


class Weights(NamedTuple):
    """Per row: the factors on the three terms of the loss, and the advantage to use."""

    policy: tf.Tensor
    entropy: tf.Tensor
    value: tf.Tensor
    advantage: tf.Tensor


class Weighting:
    def __init__(self, config: Config, rank_weight: float) -> None:
        self.config, self.rank_weight = config, rank_weight

        def per_expert(given: tuple[float, ...] | None, default: float) -> np.ndarray:
            return np.array(given or [default] * config.num_experts, np.float32)

        overall = per_expert(config.expert_loss_coefs, 1)
        self._policy = overall * per_expert(config.expert_policy_coefs, 1)
        self._entropy = overall * per_expert(config.expert_ent_coefs, config.ent_coef)
        self._value = overall * per_expert(config.expert_vf_coefs, config.vf_coef)
        #: The experts whose loss is not switched off altogether.
        self.learning = overall > 0

    def masks(self, rows: Rollout) -> Masks:
        own = self.rank_weight * tf.one_hot(rows.expert, self.config.num_experts)
        value = tf.where(rows.valid[..., None], own, 0.0)
        policy = tf.where(rows.active[..., None], value, 0.0)
        return Masks(policy, policy if self.config.value_active_only else value)

    def totals(
        self, buffer: Buffer, cuts: BatchSizes, minibatch_of: tf.Tensor, slots: int
    ) -> tf.Tensor:
        """[epochs, slots, 4, experts]: each minibatch's power sums of advantages, and value count.

        `minibatch_of` [epochs, chunks] says where each chunk went. These add up over workers.
        """
        rollout = buffer.rollout()
        masks = self.masks(rollout)

        def by_chunk(x: tf.Tensor) -> tf.Tensor:
            x = tf.pad(x, [[0, -buffer.capacity % cuts.length], [0, 0], [0, 0]])
            return tf.reshape(x, (-1, cuts.length, *x.shape[1:]))

        sums = power_sums(by_chunk(buffer["advantage"][..., None]), by_chunk(masks.policy), axis=1)
        count = tf.reduce_sum(tf.cast(by_chunk(masks.value), tf.float64), axis=1)
        chunks = tf.reshape(tf.concat([sums, count[None]], axis=0), (4, cuts.chunks, -1))
        epochs = minibatch_of.shape[0]
        chunks = tf.tile(tf.transpose(chunks, (1, 0, 2))[None], (epochs, 1, 1, 1))
        slot = minibatch_of + slots * tf.range(epochs)[:, None]
        totals = tf.math.unsorted_segment_sum(chunks, slot, epochs * slots)
        return tf.reshape(totals, (epochs, slots, 4, -1))

    def weights(self, rows: Rollout, masks: Masks, totals: tf.Tensor) -> Weights:
        """w = coef[expert] × rank_weight × mask / N[expert], from one minibatch's `totals`."""
        per_value_row, per_policy_row = tf.unstack(tf.math.reciprocal_no_nan(row_counts(totals)))
        policy_share, value_share = per_policy_row * masks.policy, per_value_row * masks.value
        advantage = rows.extras["advantage"]
        if self.config.normalize_advantages:
            mean, variance = (tf.cast(x, tf.float32) for x in mean_and_variance(totals))
            advantage -= of_rows(mean, rows)
            advantage /= of_rows(tf.sqrt(variance) + 1e-8, rows)
        return Weights(
            policy=tf.reduce_sum(self._policy * policy_share, axis=-1),
            entropy=tf.reduce_sum(self._entropy * policy_share, axis=-1),
            value=tf.reduce_sum(self._value * value_share, axis=-1),
            advantage=tf.where(rows.active & rows.valid, advantage, 0.0),
        )


def row_counts(totals: tf.Tensor) -> tf.Tensor:
    """[2, experts]: the value's and the policy's N, from one minibatch's `totals`."""
    return tf.cast(tf.stack([totals[3], totals[0]]), tf.float32)


def of_rows(per_expert: tf.Tensor, rows: Rollout) -> tf.Tensor:
    """Each row's own expert's entry."""
    return per_expert[0] if per_expert.shape[0] == 1 else tf.gather(per_expert, rows.expert)
