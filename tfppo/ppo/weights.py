"""Everything that couples the rows of a minibatch, computed before it is split.

Once each row has its weight and its standardised advantage, the loss is a plain sum over rows.
That is why any split, into microbatches or over workers, gives the same update.
"""

import dataclasses
from typing import NamedTuple

import tensorflow as tf

from tfppo.maths.moments import mean_and_variance, power_sums
from tfppo.ppo.multipliers import Multipliers
from tfppo.rollout import Rollout
from tfppo.rollouts.batches import BatchSizes


class RowWeights(NamedTuple):
    """[..., experts]: how much a row counts in each expert's policy terms and value loss."""

    policy: tf.Tensor
    value: tf.Tensor

    def of(self, name: str) -> tf.Tensor:
        """Those of the loss terms' value of that name."""
        return self.value if name == "value_loss" else self.policy


@dataclasses.dataclass(frozen=True)
class Weighting:
    num_experts: int
    normalize_advantages: bool
    value_active_only: bool
    #: How much this worker's rows count.
    worker_weight: float

    def masks(self, rows: Rollout) -> RowWeights:
        """The worker's weight where a row counts, and otherwise 0."""
        own = self.worker_weight * tf.one_hot(rows.expert, self.num_experts)
        value = tf.where(rows.valid[..., None], own, 0.0)
        policy = tf.where(rows.active[..., None], value, 0.0)
        return RowWeights(policy, policy if self.value_active_only else value)

    def totals(
        self, rollout: Rollout, sizes: BatchSizes, minibatch_of: tf.Tensor, slots: int
    ) -> tf.Tensor:
        """[epochs, slots, 4, experts]: each minibatch's power sums of advantages, and value count.

        `minibatch_of` [epochs, chunks] says where each chunk went. These add up over workers.
        """
        masks, advantage = self.masks(rollout), rollout.extras["advantage"][..., None]

        def by_chunk(x: tf.Tensor) -> tf.Tensor:
            x = tf.pad(x, [[0, -x.shape[0] % sizes.length], [0, 0], [0, 0]])
            return tf.reshape(x, (-1, sizes.length, *x.shape[1:]))

        sums = power_sums(by_chunk(advantage), by_chunk(masks.policy), axis=1)
        count = tf.reduce_sum(tf.cast(by_chunk(masks.value), tf.float64), axis=1)
        chunks = tf.reshape(tf.concat([sums, count[None]], axis=0), (4, sizes.chunks, -1))
        epochs = minibatch_of.shape[0]
        chunks = tf.tile(tf.transpose(chunks, (1, 0, 2))[None], (epochs, 1, 1, 1))
        slot = minibatch_of + slots * tf.range(epochs)[:, None]
        totals = tf.math.unsorted_segment_sum(chunks, slot, epochs * slots)
        return tf.reshape(totals, (epochs, slots, 4, -1))

    def advantages(
        self, rows: Rollout, totals: tf.Tensor, multipliers: Multipliers | None = None
    ) -> tf.Tensor:
        """Standardised by the moments of the row's own expert in one minibatch's `totals`."""
        advantage = rows.extras["advantage"]
        mean, variance = (tf.cast(x, tf.float32) for x in mean_and_variance(totals))
        if self.normalize_advantages:
            advantage -= _of_rows(mean, rows)
            advantage /= _of_rows(tf.sqrt(variance) + 1e-8, rows)
        if multipliers:
            deviation = 1.0 if self.normalize_advantages else _of_rows(tf.sqrt(variance), rows)
            advantage = multipliers.mix(advantage, deviation, rows)
        return tf.where(rows.active & rows.valid, advantage, 0.0)


def row_counts(totals: tf.Tensor) -> RowWeights:
    """[experts]: the sums N of the masks, from one minibatch's `totals`."""
    return RowWeights(tf.cast(totals[0], tf.float32), tf.cast(totals[3], tf.float32))


def _of_rows(per_expert: tf.Tensor, rows: Rollout) -> tf.Tensor:
    """Each row's own expert's entry."""
    return per_expert[0] if per_expert.shape[0] == 1 else tf.gather(per_expert, rows.expert)
