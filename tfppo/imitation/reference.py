"""Keeps a policy near a frozen one, by a loss term on their KL divergence.

The reference runs once per rollout, and its distribution's parameters go into the buffer. So it
may have any architecture and any memory, and it costs nothing per epoch.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Execution, Program
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.config.settings import POLICY_CODE
from tfppo.errors import UsageError
from tfppo.evaluation.loading import build_policies, locate
from tfppo.networks.layer import flatten
from tfppo.networks.policy import ForwardPass, Policy
from tfppo.networks.weights_copy import WeightsCopy
from tfppo.parts import Parts
from tfppo.ppo.terms import Outputs, Tensors
from tfppo.rollout import Rollout
from tfppo.rollouts.actor import traced_parts
from tfppo.rollouts.batches import BatchSettings
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.collector import Collector
from tfppo.rollouts.pieces import Pieces
from tfppo.rollouts.sweep import Sweep


class Reference:
    """The loss term for `policy`. Without a `teacher`, that is the policy at its first rollout."""

    def __init__(
        self, policy: Policy, teacher: Policy | None, buffer: Buffer, config: Config, pieces: Pieces
    ) -> None:
        self._teacher = model = policy if teacher is None else teacher
        self._buffer, self._batches, self._pieces = buffer, config.select(BatchSettings), pieces
        self._copy, self._is_copied = WeightsCopy(policy) if teacher is None else None, False
        # A network like the policy's drops what the policy drops, so equal weights have no KL.
        self._drops = _actor_shapes(model) == _actor_shapes(policy)
        self.coefficient = tf.Variable(config.kl_coef, dtype=tf.float32, trainable=False)

        sizes = model.state_sizes[model.actor_states]
        self._memory = [tf.Variable(tf.zeros((buffer.lanes, n)), trainable=False) for n in sizes]
        inputs = tf.nest.map_structure(tf.constant, model.examples(1))
        state = [inputs[f"state_{i}"] for i in range(len(sizes))]
        parameters = model.forward(inputs, state, critic=False).parameters
        self._shapes = {name: tuple(x.shape[1:]) for name, x in parameters.items()}
        for name, shape in self._shapes.items():
            buffer.register(f"reference_{name}", shape)

        execution = config.select(Execution)
        self._program = Program(
            self._copy.applied_to(self._annotate) if self._copy else self._annotate,
            eager=execution.eager,
            xla=lambda: model.suits_xla and execution.uses_xla(lambda: True),
            version=lambda: (buffer.version, pieces.limit),
            parts=lambda: traced_parts(model),
        )

    def __call__(self, rows: Rollout, outputs: Outputs) -> Tensors:
        parameters = {name: rows.extras[f"reference_{name}"] for name in self._shapes}
        kl = outputs.distribution.kl(self._teacher.distribution(parameters, rows.action_mask))
        return {"reference_kl": tf.stop_gradient(kl), "reference_penalty": self.coefficient * kl}

    def annotate(self) -> None:
        """Writes the reference's parameters for the buffer's rows."""
        if self._copy and not self._is_copied:
            self._copy.catch_up()
            self._is_copied = True
        spec = self._teacher.spec
        if spec.pointed and spec.tables:  # There are logits for each place in the room.
            room = self._buffer[f"observation/{spec.pointed.inputs[0]}"].shape[2]
            self._shapes["logits"] = shape = (spec.tables.size(spec.tables.heads, room),)
            self._buffer.reshape({"reference_logits": (shape, np.float32)})
        self._program()

    def state(self) -> dict[str, Any]:
        """What all workers share."""
        return {"weights": self._copy.state()} if self._copy and self._is_copied else {}

    def memory(self) -> list[np.ndarray]:
        return [each.numpy() for each in self._memory]

    def restore(self, state: dict[str, Any], memory: list[np.ndarray] | None) -> None:
        if self._copy and "weights" in state:
            self._copy.restore(state["weights"])
            self._is_copied = True
        for variable, value in zip(self._memory, memory or (), strict=False):
            variable.assign(value)

    def _annotate(self) -> None:
        buffer, sizes = self._buffer, list(map(math.prod, self._shapes.values()))

        def read(rows: Rollout, outputs: ForwardPass) -> tf.Tensor:
            return tf.concat([flatten(outputs.parameters[name]) for name in self._shapes], axis=1)

        batches = self._pieces.of(self._batches)
        sweep = Sweep(self._teacher, buffer, batches, critic=False, dropout=self._drops)
        columns, history = sweep.run(read, sum(sizes), list(map(tf.identity, self._memory)))
        for name, values in zip(self._shapes, tf.split(columns, sizes, axis=-1), strict=True):
            key = f"reference_{name}"
            buffer.assign(key, tf.reshape(values, buffer[key].shape))
        ends = history.after(buffer.valid_counts() - 1, tf.range(buffer.lanes))
        for variable, state in zip(self._memory, ends, strict=True):
            variable.assign(state)


def _actor_shapes(policy: Policy) -> list[tuple[int, ...]]:
    return [tuple(each.shape) for each in policy.experts[0].actor.encoder.weights]


def _require_fit(policy: Policy, teacher: Policy, path: str | None) -> None:
    reason = policy.spec.difference(teacher.spec, actor_only=True)
    if policy.spec.actions.size and teacher.continuous.__name__ != policy.continuous.__name__:
        theirs, ours = teacher.config.distribution, policy.config.distribution
        reason = reason or f"it has `distribution={theirs}`, not {ours}"
    if reason:
        raise UsageError(f"The reference {path} does not fit this policy: {reason}.")


class Teachers(dict[str, Policy]):
    """By name, the policies of any `reference_path`. `saved` is the resumed `References.state`."""

    def __init__(
        self, policies: Mapping[str, Policy], config: Config, parts: Parts, saved: dict[str, Any]
    ) -> None:
        self.source = None
        if config.reference_path:
            known = saved.get("source")
            self.source = TrainState.from_data(known) if known else _read(config.reference_path)
            self.update(_teachers(self.source, list(policies), config, parts))
            for name, policy in policies.items():
                _require_fit(policy, self[name], config.reference_path)


class References:
    """The `Reference` of each policy."""

    def __init__(
        self, collector: Collector, policies: Mapping[str, Policy], teachers: Teachers
    ) -> None:
        self._source, config, buffers = teachers.source, collector.config, collector.buffers
        self._references = {
            name: Reference(policy, teachers.get(name), buffers[name], config, collector.pieces)
            for name, policy in policies.items()
        }
        for name, reference in self._references.items():
            collector.annotators.append(reference.annotate)
            collector.loss_terms[name].append(reference)

    def configure(self, config: Config) -> None:
        for reference in self._references.values():
            reference.coefficient.assign(config.kl_coef)

    def state(self) -> dict[str, Any]:
        copies = {name: each.state() for name, each in self._references.items()}
        return {"source": self._source and self._source.to_data(), "copies": copies}

    def memory(self) -> dict[str, Any]:
        """This worker's own."""
        return {name: each.memory() for name, each in self._references.items()}

    def restore(self, state: dict[str, Any], memory: dict[str, Any]) -> None:
        for name, reference in self._references.items():
            reference.restore(state["copies"][name], memory.get(name))


def _read(path: str) -> TrainState:
    if not isinstance(found := locate(Path(path).expanduser(), POLICY_CODE), TrainState):
        raise UsageError(
            f"`reference_path={path}` is an export, which gives actions but no distribution. Name "
            "the run or a checkpoint."
        )
    return found.policies_only()


def _teachers(source: TrainState, names: list[str], run: Config, parts: Parts) -> dict[str, Policy]:
    """A part that the reference knows by no name is taken to be the run's own."""
    config = source.config
    nameless = {name for name in POLICY_CODE if getattr(config, name) == PYTHON_OBJECT}
    teachers = build_policies(source, config, run.reference_path, run, parts.copies_for(nameless))
    if len(teachers) == 1:
        return dict.fromkeys(names, *teachers.values())
    if missing := set(names) - teachers.keys():
        raise UsageError(f"The reference {run.reference_path} has no policy {min(missing)}.")
    return teachers
