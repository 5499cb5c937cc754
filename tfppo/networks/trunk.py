"""Preprocessors, a network and any memory: all that comes before the heads."""

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence

import keras
import tensorflow as tf

from tfppo.errors import UsageError
from tfppo.networks.inputs.preprocessor import PROBE_ROWS, Preprocessor, integers_for
from tfppo.networks.layer import Layer
from tfppo.networks.memory.recurrent import RecurrentCore, State
from tfppo.networks.row_noise import DROPOUT_SEED
from tfppo.networks.rowwise import Rowwise
from tfppo.networks.user_network import UserNetwork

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
        exact_layers: bool,
    ) -> None:
        super().__init__(name=name)
        self.inputs = inputs = integers_for(encoder.integer_keys, inputs)
        self.encoder = encoder
        self._label = f"The network {getattr(encoder, 'label', '')}".strip()
        outputs = encoder(self._blank())
        self.rowwise = Rowwise(encoder, name, exact_layers)
        if isinstance(encoder, UserNetwork):
            self.rowwise.probe(self._blank(), encoder.label)
            encoder.warn_of_added_losses()
        self._before_memory = set(outputs)
        self.memory, self.cores = [], []
        feeds_forward = name == "critic" and "features" not in outputs  # It gives the value itself.
        for cell in () if feeds_forward else cells:
            self._require_features(outputs, "its memory")
            self.memory.append(cell)
            self.cores.append(RecurrentCore(cell, outputs["features"].shape[-1]))
            outputs["features"] = tf.zeros((PROBE_ROWS, self.cores[-1].output_size))
        self.state_sizes = tuple(size for core in self.cores for size in core.state_sizes)
        self.state_windows = tuple(c.window for c in self.cores for _ in c.state_sizes)
        self.built = True

    def example(self) -> Tensors:
        """The outputs for a few blank rows."""
        state = [tf.zeros((PROBE_ROWS, size)) for size in self.state_sizes]
        return self._remember(self.encoder(self._blank()), state, None, None)[0]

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
        outputs = self.rowwise(prepared, observation.get(DROPOUT_SEED), training)
        return self._remember(outputs, state, first, advance)

    def _blank(self) -> Tensors:
        return {key: preprocessor.blank() for key, preprocessor in self.inputs.items()}

    def _remember(
        self,
        encoded: Mapping[str, tf.Tensor],
        state: Sequence[tf.Tensor],
        first: tf.Tensor | None,
        advance: tf.Tensor | None,
    ) -> tuple[Tensors, State]:
        outputs, states, after = dict(encoded), iter(state), []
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
