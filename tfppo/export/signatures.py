"""The three signatures of an exported policy, in TensorFlow's plain ops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Tensors
from tfppo.networks.layer import flatten
from tfppo.networks.policy import Policy
from tfppo.resources import Layout


class Signature(NamedTuple):
    function: Callable[[Tensors], Tensors]
    inputs: dict[str, tf.TensorSpec]


def signatures(policy: Policy) -> dict[str, Signature]:
    """In `value`, the recurrent state is the critic's."""
    spec, sizes = policy.spec, policy.state_sizes[policy.critic_states]
    task = [policy.task_element()[0]] if len(policy.experts) > 1 else []
    valuing = {name: spec.layout[name] for name in (*spec.critic_inputs, *task)}
    valuing |= {f"state_{i}": ((size,), np.float32) for i, size in enumerate(sizes)}
    noise = policy.noise_layout

    def act(inputs: Tensors) -> Tensors:
        return policy.decide(inputs).outputs

    def sample(inputs: Tensors) -> Tensors:
        decision = policy.decide(inputs, noise.noise(noise.draw_per_row(inputs["seed"])))
        return decision.outputs | {"log_prob": decision.distribution.log_prob(decision.sample)}

    def value(inputs: Tensors) -> Tensors:
        state = [inputs[f"state_{i}"] for i in range(len(sizes))]
        with policy.precision.full():
            outputs = policy.forward(inputs, state, actor=False)
        after = {f"next_state_{i}": x for i, x in enumerate(outputs.state)}
        return {"value": outputs.value, **after}

    def signature(function: Callable[[Tensors], Tensors], layout: Layout) -> Signature:
        specs = {k: tf.TensorSpec((None, *shape), dtype, k) for k, (shape, dtype) in layout.items()}
        return Signature(lambda tensors: function(_checked(policy, tensors)), specs)

    return {
        "serving_default": signature(act, policy.actor_layout),
        "sample": signature(sample, {**policy.actor_layout, "seed": ((2,), np.int32)}),
        "value": signature(value, valuing),
    }


def _checked(policy: Policy, inputs: Tensors) -> Tensors:
    """Makes an id that names no expert fail, by a look-up: the converters drop assertions.

    The look-up is pinned to the CPU, since a GPU gives zeros for an index out of range.
    """
    if len(policy.experts) == 1:
        return inputs
    (key, index, start), count = policy.task_element(), len(policy.experts)
    task = tf.cast(flatten(inputs[key])[:, index : index + 1], tf.float32)
    matches = tf.cast(task == np.arange(start, start + count, dtype=np.float32), tf.int32)
    unmatched = 1 - tf.reduce_sum(matches, axis=1)
    with tf.device("/CPU:0"):
        zeros = tf.gather([0], unmatched, name="expert_id_in_range")
    row = zeros + tf.range(tf.shape(task)[0])
    return inputs | {key: tf.gather(inputs[key], row)}
