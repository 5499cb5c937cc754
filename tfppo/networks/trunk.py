"""Preprocessors, a network and any memory: all that comes before the heads."""

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence

import keras
import tensorflow as tf

from tfppo.errors import UsageError
from tfppo.networks.layer import Layer
from tfppo.networks.preprocessor import PROBE_ROWS, Preprocessor
from tfppo.networks.recurrent import RecurrentCore, State

Tensors = dict[str, tf.Tensor]

#: The outputs that have a meaning of their own under every distribution of ours.
RESERVED = ("features", "logits", "mean", "log_std", "value")


class Trunk(Layer):
    """`encoder` maps prepared inputs to named outputs. The `cells` then run on its `features`."""

    def __init__(
        self,
        inputs: dict[str, Preprocessor],
        encoder: keras.Layer,
        cells: Iterable[keras.Layer],
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.inputs, self.encoder = inputs, encoder
        self._label = f"The network {getattr(encoder, 'label', '')}".strip()
        outputs = encoder({key: preprocessor.blank() for key, preprocessor in inputs.items()})
        self._before_memory = set(outputs)
        self.memory, self.cores = [], []
        feeds_forward = name == "critic" and "features" not in outputs  # It gives the value itself.
        for cell in () if feeds_forward else cells:
            self._require_features(outputs, "its memory")
            self.memory.append(cell)
            self.cores.append(RecurrentCore(cell, outputs["features"].shape[-1]))
            outputs["features"] = tf.zeros((PROBE_ROWS, self.cores[-1].output_size))
        self.state_sizes = tuple(size for core in self.cores for size in core.state_sizes)
        self.built = True

    def example(self) -> Tensors:
        """The outputs for a few blank rows."""
        blank = {key: preprocessor.blank() for key, preprocessor in self.inputs.items()}
        state = [tf.zeros((PROBE_ROWS, size)) for size in self.state_sizes]
        return self._encode(blank, state, None, None, False)[0]

    def run(
        self,
        observation: Mapping[str, tf.Tensor],
        state: Sequence[tf.Tensor],
        first: tf.Tensor | None,
        advance: tf.Tensor | None,
        training: bool,
    ) -> tuple[Tensors, State]:
        """Each row's outputs and the state after it. See `RecurrentCore` for the arguments."""
        prepared = {key: prepare(observation[key]) for key, prepare in self.inputs.items()}
        return self._encode(prepared, state, first, advance, training)

    def _encode(
        self,
        prepared: Tensors,
        state: Sequence[tf.Tensor],
        first: tf.Tensor | None,
        advance: tf.Tensor | None,
        training: bool,
    ) -> tuple[Tensors, State]:
        outputs, states, after = dict(self.encoder(prepared, training=training)), iter(state), []
        for core in self.cores:
            before = list(itertools.islice(states, len(core.state_sizes)))
            outputs["features"], new = core(outputs["features"], before, first, advance)
            after += new
        return getattr(self.encoder, "after_memory", dict)(outputs), after

    def check(self, outputs: Tensors, heads: Mapping[str, int], known: Iterable[str]) -> None:
        """Refuses `outputs` that cannot serve the `heads`, which map names to sizes per row.

        `known` are the heads of the whole policy, some of which another trunk may serve.
        """
        for name in outputs.keys() & set(RESERVED) - {"features", *known}:
            raise UsageError(
                f"{self._label} returns {name}, which this action space and distribution have no "
                f"use for. They take {', '.join(known)}."
            )
        for name in outputs.keys() - set(RESERVED):
            if meant := [each for each in RESERVED if each.rstrip("s") == name.lower().rstrip("s")]:
                problem = f"{self._label} returns {name}, which only loss terms will see."
                warnings.warn(f"{problem} Did you mean {meant[0]}?", stacklevel=2)
        if missing := [name for name in heads if name not in outputs and name != "log_std"]:
            self._require_features(outputs, f"the head for {missing[0]}")
        for name in heads.keys() & outputs.keys():
            size, shape = heads[name], tuple(outputs[name].shape)
            others = {"value": ((PROBE_ROWS,),), "log_std": ((size,), (1, size))}.get(name, ())
            if shape not in [(PROBE_ROWS, size), *others] or outputs[name].dtype != tf.float32:
                raise UsageError(
                    f"{self._label} returns {name} as {outputs[name].dtype.name} {list(shape)} for "
                    f"{PROBE_ROWS} rows. Expected floats of [rows, {size}]."
                )
        blind = sorted(heads.keys() & self._before_memory - {"log_std"})
        if blind and self.cores and not hasattr(self.encoder.network, "after_memory"):
            warnings.warn(
                f"{self._label} returns {' and '.join(blind)} before the memory, which therefore "
                "cannot inform them. Return them from a method after_memory(self, outputs).",
                stacklevel=2,
            )

    def _require_features(self, outputs: Tensors, reader: str) -> None:
        shape = list(outputs["features"].shape) if "features" in outputs else None
        if not shape or shape[0] != PROBE_ROWS:
            found = f"features of {shape} for {PROBE_ROWS} rows"
            found = found if "features" in outputs else f"only {', '.join(outputs)}"
            raise UsageError(
                f"{self._label} returns {found}, but {reader} needs features of [rows, ...]."
            )
