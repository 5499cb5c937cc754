"""The three signatures of an exported policy, in TensorFlow's plain ops."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfppo.distributions.noise import seeded_noise
from tfppo.envs.spaces import stored_dtype
from tfppo.networks.encoders import flatten
from tfppo.networks.policy import Policy

Tensors = dict[str, tf.Tensor]


class Signature(NamedTuple):
    function: Callable[[Tensors], Tensors]
    inputs: dict[str, tf.TensorSpec]


def signatures(policy: Policy) -> dict[str, Signature]:
    """In `value`, the recurrent state is the critic's; it has the shapes of the actor's."""
    spec, sizes = policy.spec, policy.state_sizes[policy.actor_states]
    state = {f"state_{i}": _batch((size,), np.float32) for i, size in enumerate(sizes)}
    mask = {"action_mask": _batch((spec.mask_size,), bool)} if spec.mask_size else {}
    seen = {key: _batch(space.shape, stored_dtype(space)) for key, space in spec.inputs.items()}
    task = [policy.task_element()[0]] if len(policy.experts) > 1 else []
    acting = {key: seen[key] for key in spec.actor_inputs} | mask | state
    valuing = {key: seen[key] for key in (*spec.critic_inputs, *task)} | state

    def signature(function: Callable[..., Tensors], inputs: dict[str, Any]) -> Signature:
        named = {name: tf.TensorSpec.from_spec(each, name) for name, each in inputs.items()}
        return Signature(lambda tensors: function(policy, _checked(policy, tensors)), named)

    return {
        "serving_default": signature(_act, acting),
        "sample": signature(_act, acting | {"seed": _batch((2,), np.int32)}),
        "value": signature(_value, valuing),
    }


def numbered(tensors: Mapping[str, Any], prefix: str) -> list[Any]:
    """The entries `<prefix>_0`, `<prefix>_1` and so on."""
    count = sum(name.startswith(f"{prefix}_") for name in tensors)
    return [tensors[f"{prefix}_{i}"] for i in range(count)]


def _act(policy: Policy, inputs: Tensors) -> Tensors:
    outputs = policy.forward(inputs, numbered(inputs, "state"), critic=False)
    distribution = policy.distribution(outputs.parameters, inputs.get("action_mask"))
    if "seed" not in inputs:
        return policy.decode(distribution.choose()) | _next_state(outputs.state)
    actions = policy.spec.actions
    noise = seeded_noise(inputs["seed"], actions.heads, actions.width, actions.size)
    log_prob = {"log_prob": distribution.log_prob_of_choice(noise)}
    return policy.decode(distribution.choose(noise)) | log_prob | _next_state(outputs.state)


def _value(policy: Policy, inputs: Tensors) -> Tensors:
    outputs = policy.forward(inputs, numbered(inputs, "state"), actor=False)
    return {"value": outputs.value} | _next_state(outputs.state)


def _checked(policy: Policy, inputs: Tensors) -> Tensors:
    """Makes an id that names no expert fail, by a look-up: the converters drop assertions."""
    if len(policy.experts) == 1:
        return inputs
    (key, index, start), count = policy.task_element(), len(policy.experts)
    task = tf.cast(flatten(inputs[key])[:, index : index + 1], tf.float32)
    matches = tf.cast(task == np.arange(start, start + count, dtype=np.float32), tf.int32)
    unmatched = 1 - tf.reduce_sum(matches, axis=1)
    row = tf.gather([0], unmatched, name="expert_id_in_range") + tf.range(tf.shape(task)[0])
    return inputs | {key: tf.gather(inputs[key], row)}


def _batch(shape: tuple[int, ...], dtype: Any) -> tf.TensorSpec:
    return tf.TensorSpec((None, *map(int, shape)), dtype)


def _next_state(state: Sequence[tf.Tensor]) -> Tensors:
    return {f"next_state_{i}": tensor for i, tensor in enumerate(state)}
