"""The protocol of a loss term, and PPO's own policy and value losses.

A term gives a value per row and never takes a mean. The core applies the row weights, which is why
any term is exact in microbatches and over workers.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import TypeAlias

import tensorflow as tf

from tfppo.distributions import ActionDistribution
from tfppo.maths import losses
from tfppo.networks.policy import ForwardPass, Policy
from tfppo.rollout import Rollout

Tensors = dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Outputs:
    """What the policy, with its current weights, makes of some rows."""

    distribution: ActionDistribution
    #: [rows], in reward units.
    value: tf.Tensor
    #: [rows, features]: what the actor's heads read. None if the network returns no features.
    features: tf.Tensor | None
    #: The other entries of the dicts that the user's networks return.
    extras: Mapping[str, tf.Tensor]
    #: The policy that gave them.
    policy: Policy
    #: [rows, streams]: the values of any objectives and costs, in the environment's units.
    streams: tf.Tensor | None = None

    @classmethod
    def of(cls, policy: Policy, forward: ForwardPass, mask: tf.Tensor | None) -> "Outputs":
        distribution = policy.distribution(forward.parameters, mask)
        value, features = forward.value, forward.features
        return cls(distribution, value, features, forward.extras, policy, forward.streams)


#: From flat rows and the outputs for them to named values, each [rows].
LossTerm: TypeAlias = Callable[[Rollout, Outputs], Mapping[str, tf.Tensor]]


@dataclasses.dataclass(frozen=True)
class Objective(abc.ABC):
    """The term that gives the `policy_loss`, and any values that are only logged."""

    groups: Mapping[str, slice]
    cliprange: tf.Tensor

    @staticmethod
    @abc.abstractmethod
    def names(groups: Mapping[str, slice]) -> list[str]:
        """Those of its values."""

    @abc.abstractmethod
    def __call__(self, rows: Rollout, outputs: Outputs) -> Tensors: ...


class Surrogate(Objective):
    """The clipped policy loss, and how far the policy has moved, in all and by ratio group."""

    @staticmethod
    def names(groups: Mapping[str, slice]) -> list[str]:
        apart = [f"{name}/{group}" for name in ("approxkl", "clipfrac") for group in groups]
        return ["policy_loss", "approxkl", "clipfrac", *(apart if len(groups) > 1 else [])]

    def __call__(self, rows: Rollout, outputs: Outputs) -> Tensors:
        log_prob = outputs.distribution.log_prob(rows.action, self.groups.values())
        log_ratio = tf.where(rows.active[:, None], log_prob - rows.log_prob, 0.0)
        loss = losses.clipped_surrogate(log_ratio, rows.extras["advantage"], self.cliprange)

        moved = tf.stop_gradient(log_ratio)  # These are only logged.
        clipped = losses.is_clipped(moved, self.cliprange)
        kl = losses.approximate_kl(tf.reduce_sum(moved, axis=-1))
        values = [loss, kl, tf.reduce_mean(clipped, axis=-1)]
        if len(self.groups) > 1:
            values += tf.unstack(tf.concat([losses.approximate_kl(moved), clipped], -1), axis=-1)
        return dict(zip(self.names(self.groups), values, strict=True))


def value_loss(
    rows: Rollout, outputs: Outputs, cliprange: tf.Tensor | None, huber_delta: float | None
) -> tf.Tensor:
    """The critic's loss per row, summed over its heads, each in the units that it learns in."""
    shift, scale = outputs.policy.value_units(rows.expert)
    value, target = (outputs.value - shift) * scale, (rows.extras["target"] - shift) * scale
    # Under ValueNorm the units have moved since collection, and the critic's output has not.
    old = rows.extras.get("normalized_value", (rows.value - shift) * scale)
    loss = losses.value_loss(value, target, old, cliprange, huber_delta)
    for i in range(len(outputs.policy.spec.streams)):
        _, scale = outputs.policy.value_units(rows.expert, 1 + i)
        own: tuple[tf.Tensor, ...] = (
            outputs.streams,
            rows.extras["streams/target"],
            rows.extras["streams/value"],
        )
        value, target, old = (scale * x[:, i] for x in own)
        loss += losses.value_loss(value, target, old, cliprange, huber_delta)
    return loss
