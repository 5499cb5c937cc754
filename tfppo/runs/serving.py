"""The three signatures of an exported policy, and an actor that plays through them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.envs.spaces import stored_dtype
from tfppo.envs.spec import Spec
from tfppo.maths.distributions import draw_noise
from tfppo.models.policy import Policy

Tensors = dict[str, tf.Tensor]
Signature = tuple[Callable[[Tensors], Tensors], dict[str, tf.TensorSpec]]


def signatures(policy: Policy) -> dict[str, Signature]:
    """By name: the function from named inputs to named outputs, and the inputs' specs."""
    spec = policy.spec

    def specs(spaces: Mapping[str, Any], **more: tuple[int, Any]) -> dict[str, tf.TensorSpec]:
        forms = {name: (space.shape, stored_dtype(space)) for name, space in spaces.items()}
        forms |= {name: ((size,), dtype) for name, (size, dtype) in more.items() if size}
        sizes = policy.state_sizes[policy.actor_states]
        forms |= {f"state_{i}": ((size,), np.float32) for i, size in enumerate(sizes)}
        return {
            name: tf.TensorSpec((None, *shape), dtype, name)
            for name, (shape, dtype) in forms.items()
        }

    mask, valued = (spec.mask_size, bool), dict(spec.critic_inputs)
    if len(policy.experts) > 1:
        task = policy.task_element()[0]
        valued[task] = spec.inputs[task]
    act = functools.partial(_act, policy)
    return {
        "serving_default": (act, specs(spec.actor_inputs, action_mask=mask)),
        "sample": (act, specs(spec.actor_inputs, action_mask=mask, seed=(2, np.int32))),
        "value": (functools.partial(_value, policy), specs(valued)),
    }


def _act(policy: Policy, inputs: Tensors) -> Tensors:
    outputs = policy.forward(_checked(policy, inputs), _state(inputs, "state"), critic=False)
    distribution = policy.distribution(outputs.parameters, inputs.get("action_mask"))
    if "seed" not in inputs:
        return policy.decode(distribution.choose()) | _next_state(outputs.state)
    actions = policy.spec.actions
    kinds = {"discrete": actions.heads, "continuous": actions.size}
    noise = tf.map_fn(  # Each row has its own seed, so that batching changes no answer.
        lambda seed: draw_noise(seed, (), actions.heads, actions.width, actions.size),
        inputs["seed"],
        fn_output_signature={kind: tf.float32 for kind, size in kinds.items() if size},
    )
    sample = distribution.choose(noise)
    log_prob = distribution.log_prob(sample, [slice(None)])[:, 0]
    return policy.decode(sample) | {"log_prob": log_prob} | _next_state(outputs.state)


def _value(policy: Policy, inputs: Tensors) -> Tensors:
    outputs = policy.forward(_checked(policy, inputs), _state(inputs, "state"), actor=False)
    return {"value": outputs.value} | _next_state(outputs.state)


def _checked(policy: Policy, inputs: Tensors) -> Tensors:
    """Makes an expert id out of range fail, by a look-up: the converters drop assertions."""
    if len(policy.experts) == 1:
        return inputs
    key, count, task = policy.task_element()[0], len(policy.experts), policy.expert_of(inputs)
    known = tf.gather(tf.range(count), tf.where(task < 0, count, task), name="expert_id_in_range")
    same = tf.reshape(known == task, (-1, *[1] * (len(inputs[key].shape) - 1)))
    return inputs | {key: tf.where(same, inputs[key], tf.zeros((), inputs[key].dtype))}


def _state(tensors: Mapping[str, Any], prefix: str) -> list[Any]:
    count = sum(name.startswith(f"{prefix}_") for name in tensors)
    return [tensors[f"{prefix}_{i}"] for i in range(count)]


def _next_state(state: Sequence[tf.Tensor]) -> Tensors:
    return {f"next_state_{i}": tensor for i, tensor in enumerate(state)}


class ServedActor:
    """An `Actor` made of a loaded SavedModel."""

    def __init__(self, model: Any, spec: Spec) -> None:
        self._model, self.spec, self.rng = model, spec, np.random.default_rng()
        inputs = model.signatures["serving_default"].structured_input_signature[1]
        self.state_sizes = [state.shape[1] for state in _state(inputs, "state")]

    def refresh(self) -> None:
        """Its weights never change."""

    def stray_task(self, observation: Any, rows: Any) -> None:
        """The model checks expert ids itself."""

    def decide(
        self, observation: Mapping[str, Any], mask: np.ndarray, state: Any, deterministic: bool
    ) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        feed = {name: observation[name] for name in self.spec.actor_inputs}
        feed |= {f"state_{i}": values for i, values in enumerate(state)}
        if self.spec.mask_size:
            feed["action_mask"] = mask
        if not deterministic:
            feed["seed"] = self.rng.integers(2**31, size=(len(mask), 2), dtype=np.int32)
        signature = self._model.signatures["serving_default" if deterministic else "sample"]
        outputs = signature(**{name: tf.constant(values) for name, values in feed.items()})
        outputs = {name: tensor.numpy() for name, tensor in outputs.items()}
        return self.spec.actions.encode(outputs), _state(outputs, "next_state")
