"""The record that flows from the collector, through the estimator, to the loss.

A *row* is one decision by one agent. A *lane* is one agent in one copy of the environment.
"""

import dataclasses
from typing import Any

#: A `tf.Tensor` or a `tf.Variable`. This module loads without TensorFlow.
Tensor = Any
#: The `extras` that add up in a row as its reward does: each stream's amount, and the time taken.
SUMMED = STREAMS, DURATION = "streams/reward", "streams/duration"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rollout:
    """Rows as `[time, lane, ...]` tensors. Fields that a policy does not have are None or empty."""

    #: By input name, in the space's dtype. A centralised critic's inputs start with `critic_`.
    observation: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    #: The sample before clipping: `discrete` [heads], counted from 0, and `continuous` [size].
    action: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    #: What was legal, the discrete heads' entries one after another.
    action_mask: Tensor = None
    #: [groups]: of the action under the policy that sampled it, one per ratio group.
    log_prob: Tensor = None
    #: [groups]: the same under the current policy, which differs when estimating again.
    current_log_prob: Tensor = None
    #: The actor's, then the critic's recurrent state before the row.
    state: tuple[Tensor, ...] = ()

    #: As trained on: after any clipping, scaling and normalisation. Values are in these units.
    reward: Tensor = None
    #: A scalar: what 1 of the environment's reward comes to in those units.
    reward_scale: Tensor = 1.0
    value: Tensor = None
    #: The value of what followed; at a time limit, of the final observation.
    next_value: Tensor = None

    #: The row begins an episode, so memory is reset.
    first: Tensor = None
    #: Nothing follows the row, so there is no bootstrap.
    terminated: Tensor = None
    #: The trace is cut after the row: any ending, or the end of its lane.
    last: Tensor = None
    #: The row is not padding.
    valid: Tensor = None
    #: The row counts in the policy loss. False for a dead agent under a team reward.
    active: Tensor = None
    #: Which network the row belongs to; 0 without experts.
    expert: Tensor = None

    #: Keys that the user registered, and the estimator's `advantage` and `target`.
    extras: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_keys(cls, keys: dict[str, Tensor]) -> "Rollout":
        """Arranges a buffer's flat keys, such as `reward`, `action/discrete` and `state/0`."""
        fields: dict[str, Any] = {"observation": {}, "action": {}, "state": {}, "extras": {}}
        for key, value in keys.items():
            group, _, name = key.partition("/")
            if name and group in fields:
                fields[group][name] = value
            elif key in _SIMPLE:
                fields[key] = value
            else:
                fields["extras"][key] = value
        fields["state"] = tuple(fields["state"][str(i)] for i in range(len(fields["state"])))
        return cls(**fields, current_log_prob=fields.get("log_prob"))

    def replace(self, **changes: Any) -> "Rollout":
        return dataclasses.replace(self, **changes)


_SIMPLE = {field.name for field in dataclasses.fields(Rollout) if field.default is None} - {
    "current_log_prob"
}
