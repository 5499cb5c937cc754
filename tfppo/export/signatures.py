"""The three signatures of an exported policy, in TensorFlow's plain ops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Tensors
from tfppo.envs.spec import Spec
from tfppo.networks.layer import flatten
from tfppo.networks.policy import Decision, Policy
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
        return policy.decide(_with_an_item(spec, inputs)).outputs

    def sample(inputs: Tensors) -> Tensors:
        inputs, width = _with_an_item(spec, inputs), None
        if spec.pointed:
            others = int(spec.actions.counts[1:].max(initial=1))
            width = tf.maximum(tf.shape(inputs[spec.pointed.inputs[0]])[1], others)
        decision = policy.decide(inputs, noise.noise(noise.draw_per_row(inputs["seed"], width)))
        return decision.outputs | {"log_prob": decision.distribution.log_prob(decision.sample)}

    def value(inputs: Tensors) -> Tensors:
        state = [inputs[f"state_{i}"] for i in range(len(sizes))]
        with policy.precision.full():
            outputs = policy.forward(inputs, state, actor=False)
        after = {f"next_state_{i}": x for i, x in enumerate(outputs.state)}
        streams = {} if outputs.streams is None else {"streams": outputs.streams}
        return {"value": outputs.value, **streams, **after}

    def signature(function: Callable[[Tensors], Tensors], layout: Layout) -> Signature:
        specs = {k: tf.TensorSpec((None, *shape), dtype, k) for k, (shape, dtype) in layout.items()}
        return Signature(
            lambda tensors: function(_checked(policy, _with_room(spec, tensors))), specs
        )

    return {
        "serving_default": signature(act, policy.actor_layout),
        "sample": signature(sample, {**policy.actor_layout, "seed": ((2,), np.int32)}),
        "value": signature(value, valuing),
    }


def decide(policy: Policy, inputs: Tensors) -> Decision:
    """The decision behind `serving_default`."""
    return policy.decide(_checked(policy, _with_room(policy.spec, inputs)))


def _with_room(spec: Spec, inputs: Tensors) -> Tensors:
    """Pads each Sequence and Graph by one item, so that an axis of length 0 will do."""
    names = (x.name for x in spec.leaves if x.among and x.name in inputs)
    after = {k: [[0, int(axis == 1)] for axis in range(len(inputs[k].shape))] for k in names}
    return inputs | {name: tf.pad(inputs[name], sizes) for name, sizes in after.items()}


def _with_an_item(spec: Spec, inputs: Tensors) -> Tensors:
    """Makes pointing at an empty set fail."""
    if not (spec.pointed and (name := spec.pointed.mask)):
        return inputs
    empty = ~tf.reduce_any(inputs[name], axis=1)
    return inputs | {name: _unless(empty, inputs[name], "an_item_to_point_at")}


def _checked(policy: Policy, inputs: Tensors) -> Tensors:
    """Makes an id that names no expert fail, and an edge to a missing node."""
    for edges in (x for x in policy.spec.sets.values() if x.nodes and x.links in inputs):
        key, mask = str(edges.links), inputs[str(edges.mask)]
        links, nodes = inputs[key], inputs[str(policy.spec.sets[str(edges.nodes)].mask)]
        last = tf.shape(nodes)[1] - 1  # Which is always padding.
        found = tf.gather(nodes, tf.where(links < 0, last, tf.minimum(links, last)), batch_dims=1)
        stray = tf.reduce_any(mask[..., None] & ~found, axis=[1, 2])
        inputs = inputs | {key: _unless(stray, links, "edge_links_name_real_nodes")}
    if len(policy.experts) == 1:
        return inputs
    (key, index, start), count = policy.task_element(), len(policy.experts)
    task = tf.cast(flatten(inputs[key])[:, index : index + 1], tf.float32)
    stray = ~tf.reduce_any(task == np.arange(start, start + count, dtype=np.float32), axis=1)
    return inputs | {key: _unless(stray, inputs[key], "expert_id_in_range")}


def _unless(wrong: tf.Tensor, x: tf.Tensor, rule: str) -> tf.Tensor:
    """`x`, by a look-up that fails if any row is `wrong`: the converters drop assertions.

    The look-up is pinned to the CPU, since a GPU gives zeros for an index out of range.
    """
    with tf.device("/CPU:0"):
        zeros = tf.gather([0], tf.cast(wrong, tf.int32), name=rule)
    return tf.gather(x, zeros + tf.range(tf.shape(x)[0]))
