"""The one loss, and its gradient over a minibatch, summed microbatch by microbatch."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.config import Config
from tfppo.maths import losses
from tfppo.maths.loops import loop
from tfppo.networks.policy import Policy
from tfppo.ppo.weights import Weighting, of_rows
from tfppo.rollout import Rollout
from tfppo.rollouts.batches import BatchSizes
from tfppo.rollouts.buffer import Buffer

_READ = (
    *("observation", "action", "action_mask", "log_prob", "state", "value"),
    *("first", "valid", "active", "expert", "advantage", "target"),
)


class Objective:
    def __init__(
        self, policy: Policy, buffer: Buffer, weighting: Weighting, config: Config
    ) -> None:
        self.policy, self.buffer, self.weighting, self.config = policy, buffer, weighting, config
        self.variables = policy.trainable_variables
        groups = list(policy.ratio_groups) if len(policy.ratio_groups) > 1 else []
        #: The statistics that come with a gradient, as weighted sums [terms, experts].
        self.terms = ["value_loss", "policy_loss", "policy_entropy", "approxkl", "clipfrac"]
        self.terms += [f"{term}/{group}" for term in ("approxkl", "clipfrac") for group in groups]

    @property
    def cuts(self) -> BatchSizes:
        return BatchSizes.of(self.config, self.buffer.capacity, self.buffer.lanes)

    def totals(self, minibatch_of: tf.Tensor, slots: int) -> tf.Tensor:
        return self.weighting.totals(self.buffer, self.cuts, minibatch_of, slots)

    def loss(
        self, rows: Rollout, length: int, totals: tf.Tensor, cliprange: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """These rows' share of their minibatch's loss, and of its statistics."""
        policy, config = self.policy, self.config
        masks = self.weighting.masks(rows)
        weight = self.weighting.weights(rows, masks, totals)
        first = tf.reshape(rows.first, (length, -1))
        outputs = policy.forward(rows.observation, rows.state, first, rows.active, training=True)

        distribution = policy.distribution(outputs.parameters, rows.action_mask)
        log_prob = distribution.log_prob(rows.action, policy.ratio_groups.values())
        log_ratio = tf.where((rows.valid & rows.active)[:, None], log_prob - rows.log_prob, 0.0)
        policy_loss = losses.clipped_surrogate(log_ratio, weight.advantage, cliprange)
        entropy = distribution.entropy()

        unit = self._value_unit(rows)
        value_loss = losses.value_loss(
            unit * outputs.value,
            unit * rows.extras["target"],
            unit * rows.value,
            cliprange if config.clip_value else None,
            config.huber_delta,
        )
        loss = weight.policy * policy_loss - weight.entropy * entropy + weight.value * value_loss

        clipped = losses.is_clipped(log_ratio, cliprange)
        kl = losses.approximate_kl(tf.reduce_sum(log_ratio, axis=-1))
        terms = tf.stack([policy_loss, entropy, kl, tf.reduce_mean(clipped, axis=-1)], axis=-1)
        if len(policy.ratio_groups) > 1:
            terms = tf.concat([terms, losses.approximate_kl(log_ratio), clipped], axis=-1)
        sums = [
            tf.reduce_sum(value_loss[:, None, None] * masks.value[:, None], axis=0),
            tf.reduce_sum(terms[..., None] * masks.policy[:, None], axis=0),
        ]
        return tf.reduce_sum(loss), tf.concat(sums, axis=0)

    def gradient(
        self,
        order: tf.Tensor,
        start: tf.Tensor,
        stop: tf.Tensor,
        totals: tf.Tensor,
        cliprange: tf.Tensor,
        any_size: bool = False,
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """This worker's share of the gradient and statistics of the chunks `order[start:stop]`.

        Unless `any_size`, they are at most a minibatch.
        """
        cuts = self.cuts

        def microbatch(start: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
            places = start + tf.range(cuts.microbatch)
            chunks = tf.gather(order, tf.minimum(places, cuts.chunks - 1))
            rows = self._rows(chunks, places < stop, cuts.length)
            with tf.GradientTape() as tape:
                loss, sums = self.loss(rows, cuts.length, totals, cliprange)
            sources = [variable.value for variable in self.variables]
            gradient = tape.gradient(loss, sources, unconnected_gradients="zero")
            return list(map(tf.convert_to_tensor, gradient)), sums

        if cuts.microbatch == cuts.minibatch and not any_size:
            return microbatch(start)

        def accumulate(start: tf.Tensor, total: Any) -> Any:
            return start + cuts.microbatch, tf.nest.map_structure(tf.add, total, microbatch(start))

        zeros = [tf.zeros(variable.shape, variable.dtype) for variable in self.variables]
        nothing = zeros, tf.zeros((len(self.terms), self.config.num_experts))
        return loop(lambda start, _: start < stop, accumulate, (start, nothing))[1]

    def _rows(self, chunks: tf.Tensor, wanted: tf.Tensor, length: int) -> Rollout:
        """The chunks' rows. Padding is zeroed before the network sees it, since 0 × NaN is NaN."""
        keys = [key for key in self.buffer if key.partition("/")[0] in _READ]
        taken = self.buffer.chunks(chunks, length, keys)
        valid = taken["valid"] = taken["valid"] & tf.tile(wanted, [length])
        for key, values in taken.items():
            if values.dtype.is_floating or key in ("action/discrete", "expert"):
                keep = valid[: values.shape[0]]
                keep = tf.reshape(keep, (-1, *[1] * (len(values.shape) - 1)))
                taken[key] = tf.where(keep, values, tf.zeros((), values.dtype))
        return Rollout.from_keys(taken)

    def _value_unit(self, rows: Rollout) -> tf.Tensor | np.float32:
        """The factor from reward units to those that the value loss is measured in."""
        normalizers = [expert.value_head.normalizer for expert in self.policy.experts]
        scales = [normalizer.scale.value for normalizer in normalizers if normalizer]
        return of_rows(tf.stack(scales), rows) if scales else np.float32(1)
