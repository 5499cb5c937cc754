"""Sums over a whole rollout, for the normalisers and the explained variance."""

from typing import Any

import tensorflow as tf

from tfppo.maths.loops import loop
from tfppo.maths.moments import mean_and_variance, power_sums
from tfppo.networks.policy import Policy
from tfppo.ppo.weights import Weighting
from tfppo.rollout import Rollout
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.sharing import SharingBuffer

#: A nest of float64 power sums. It adds up over workers.
Moments = dict[str, Any]


def measure(policy: Policy, buffer: Buffer, weighting: Weighting, trained: tf.Tensor) -> Moments:
    """Only the `trained` [experts] are measured for their normalisers: the rest must not change."""
    rollout = buffer.rollout()
    masks = weighting.masks(rollout)
    target, rows = tf.identity(buffer["target"]), tf.reduce_sum(masks.value, axis=-1)
    streams = tf.unstack(buffer["streams/target"], axis=-1) if policy.spec.streams else []
    sums: Moments = {
        "target": power_sums(target, rows, axis=[0, 1]),
        "residual": power_sums(target - rollout.value, rows, axis=[0, 1]),
        "experts": [],
    }
    if policy.reward_normalizer:
        sums["rewards"] = policy.reward_normalizer.measure(buffer["running_return"], rows)
    for i, expert in enumerate(policy.experts):
        alive, valued = (tf.where(trained[i], mask[..., i], 0.0) for mask in masks)
        own: Moments = {"values": [power_sums(x, valued, axis=[0, 1]) for x in (target, *streams)]}
        for key, preprocessor in expert.preprocessors.items():
            if preprocessor.normalizer:
                weight = alive if key in policy.spec.actor_inputs else valued
                seen = rollout.observation
                if isinstance(buffer, SharingBuffer) and key in policy.spec.shared_inputs:
                    seen, weight = buffer.table.rollout().observation, buffer.table_weights(weight)
                own[key] = preprocessor.measure(seen, weight)
        sums["experts"].append(own)
    return sums


def measure_batch_norms(
    policy: Policy, buffer: Buffer, weighting: Weighting, size: int, trained: tf.Tensor
) -> list[tf.Tensor]:
    """The power sums for each of the policy's `batch_norms`, taken `size` rows at a time."""
    count = buffer.capacity * buffer.lanes

    def add(start: tf.Tensor, total: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        numbers, valid = buffer.chunk_rows(start + tf.range(size), 1, fill=True)
        rows = Rollout.from_keys(buffer.take(numbers[0])).replace(valid=valid[0])
        weights = (tf.where(trained, mask, 0.0) for mask in weighting.masks(rows))
        sums = policy.batch_sums(rows.observation, *weights)
        return start + size, [
            a + tf.ensure_shape(b, a.shape) for a, b in zip(total, sums, strict=True)
        ]

    zeros = [tf.zeros((3, *x.layer.moving_mean.shape), tf.float64) for x in policy.batch_norms]
    return loop(lambda start, _: start < count, add, (0, zeros))[1]


def follow_targets(policy: Policy, sums: Moments) -> None:
    """ValueNorm or PopArt, before the update."""
    for expert, own in zip(policy.experts, sums["experts"], strict=True):
        for head, targets in zip(expert.value_heads, own["values"], strict=True):
            head.absorb(targets)


def follow_inputs(policy: Policy, sums: Moments) -> None:
    """The observations' and rewards' normalisers, after the update: they are frozen until then."""
    if policy.reward_normalizer:
        policy.reward_normalizer.absorb(sums["rewards"])
    for expert, own in zip(policy.experts, sums["experts"], strict=True):
        for key, preprocessor in expert.preprocessors.items():
            if preprocessor.normalizer:
                preprocessor.normalizer.absorb(own[key])


def explained_variance(sums: Moments) -> tf.Tensor:
    """1 − Var(target − value) / Var(target); NaN if the targets are all equal."""
    total, residual = mean_and_variance(sums["target"])[1], mean_and_variance(sums["residual"])[1]
    return tf.where(total > 0, 1 - residual / total, tf.constant(float("nan"), tf.float64))
