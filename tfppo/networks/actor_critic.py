"""One complete actor-critic network and its trunks. A policy has one, or one per expert."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import keras
import tensorflow as tf

from tfppo.backend import private
from tfppo.envs.items import Items
from tfppo.errors import UsageError
from tfppo.networks import batch_norm
from tfppo.networks.heads import PolicyHead, ValueHead
from tfppo.networks.inputs.preprocessor import PROBE_ROWS, Preprocessor
from tfppo.networks.layer import Layer, Tensors
from tfppo.networks.memory.recurrent import RecurrentCore, State
from tfppo.networks.pointer import Pointer
from tfppo.networks.row_noise import DROPOUT_SEED, RowNoise
from tfppo.networks.user_network import UserNetwork

#: The outputs that have a meaning of their own under every distribution of ours.
RESERVED = ("features", "logits", "mean", "log_std", "value")


class Trunk(Layer):
    """What precedes the heads: preprocessors, an encoder, cells on its `features`, a `pointer`."""

    def __init__(
        self,
        inputs: dict[str, Preprocessor],
        encoder: keras.Layer,
        cells: Iterable[keras.Layer],
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.inputs, self.encoder = inputs, encoder
        self.is_own = isinstance(encoder, UserNetwork)
        self.label = f"The network {encoder.label}" if self.is_own else "The network"
        #: Whether the network has dropout or noise, and so needs the rows' seeds.
        self.draws = False
        self.batch_norms: tuple[batch_norm.BatchNorm, ...] = ()
        self.pointer: Pointer | None = None
        self.memory, self.cores = [], []
        outputs = encoder(self.blank())
        feeds_forward = name == "critic" and "features" not in outputs  # It gives the value itself.
        for cell in () if feeds_forward else cells:
            self.require_features(outputs, "its memory")
            self.memory.append(cell)
            self.cores.append(RecurrentCore(cell, outputs["features"].shape[-1]))
            outputs["features"] = tf.zeros((PROBE_ROWS, self.cores[-1].output_size))
        self.state_sizes = tuple(size for core in self.cores for size in core.state_sizes)
        self.state_windows = tuple(c.window for c in self.cores for _ in c.state_sizes)
        if self.is_own and encoder.is_exact:
            self._find_noise_and_batch_norms()
        self.built = True

    def point_at(self, items: Items, gain: float) -> None:
        self.pointer = Pointer(items, gain, self.blank(), self.example(), self.label)

    def _find_noise_and_batch_norms(self) -> None:
        self.example()  # Builds what comes after the memory.
        self.example(noise := RowNoise(tf.range(PROBE_ROWS), self.name))
        self.draws = noise.draws > 0
        if not self.encoder.is_legacy:
            # A rate of 0 may be raised later.
            self.draws |= any(isinstance(x, keras.layers.Dropout) for x in private.sublayers(self))
            layers = dict.fromkeys(call[0] for call in self._batch_norm_calls(self.blank(), noise))
            started = [self.add_weight((), "zeros", trainable=False) for _ in layers]
            rates = itertools.repeat(1 / (len(layers) + 1))
            self.batch_norms = tuple(map(batch_norm.BatchNorm, layers, started, rates))

    def run(
        self,
        observation: Mapping[str, tf.Tensor],
        state: Sequence[tf.Tensor],
        first: tf.Tensor | None,
        advance: tf.Tensor | None,
        training: bool,
    ) -> tuple[Tensors, State]:
        """Each row's outputs and the state after it. See `RecurrentCore` for the arguments."""
        noise = self._noise(observation)
        training = noise is not None if self.draws else training
        return self.run_prepared(self.prepare(observation), state, first, advance, noise, training)

    def run_prepared(
        self,
        inputs: Tensors,
        state: Sequence[tf.Tensor],
        first: tf.Tensor | None = None,
        advance: tf.Tensor | None = None,
        noise: RowNoise | None = None,
        training: bool = False,
    ) -> tuple[Tensors, State]:
        outputs = self.encoder.run(inputs, noise, training) if self.is_own else self.encoder(inputs)
        states, after = iter(state), []
        for core in self.cores:
            before = list(itertools.islice(states, len(core.state_sizes)))
            outputs["features"], new = core(outputs["features"], before, first, advance)
            after += new
        if self.is_own:
            outputs |= self.encoder.after_memory(outputs, noise, training)
        if self.pointer is not None:
            outputs |= self.pointer(inputs, outputs)
        return outputs, after

    def batch_sums(self, observation: Mapping[str, tf.Tensor], weight: tf.Tensor) -> State:
        """What each of the `batch_norms` measures on these rows."""
        calls = self._batch_norm_calls(self.prepare(observation), self._noise(observation))
        return [norm.measure(calls, weight) for norm in self.batch_norms]

    def prepare(self, observation: Mapping[str, tf.Tensor]) -> Tensors:
        return {key: each.read(observation) for key, each in self.inputs.items()}

    def blank(self) -> Tensors:
        return {key: preprocessor.blank() for key, preprocessor in self.inputs.items()}

    def example(self, noise: RowNoise | None = None) -> Tensors:
        """The outputs for a few blank rows: with `noise`, as in training."""
        state = [tf.zeros((PROBE_ROWS, size)) for size in self.state_sizes]
        return self.run_prepared(self.blank(), state, noise=noise, training=noise is not None)[0]

    def require_features(self, outputs: Tensors, reader: str) -> None:
        shape = list(outputs["features"].shape) if "features" in outputs else None
        if not shape or shape[0] != PROBE_ROWS:
            found = f"features of {shape} for {PROBE_ROWS} rows"
            found = found if "features" in outputs else f"only {', '.join(outputs)}"
            raise UsageError(
                f"{self.label} returns {found}, but {reader} needs features of [rows, ...]."
            )

    def _noise(self, observation: Mapping[str, tf.Tensor]) -> RowNoise | None:
        seeds = observation.get(DROPOUT_SEED)
        return RowNoise(seeds, self.name) if self.draws and seeds is not None else None

    def _batch_norm_calls(self, inputs: Tensors, noise: RowNoise | None) -> batch_norm.Calls:
        calls: batch_norm.Calls = []
        self.encoder.run(inputs, noise, training=True, calls=calls)
        return calls


class StreamHeads(Layer):
    """A value head for each objective and cost, on the critic's features or else on a `trunk`."""

    def __init__(self, names: Sequence[str], valuing: Tensors, trunk: Trunk | None) -> None:
        super().__init__(name="streams")
        self.names, self.trunk = tuple(names), trunk
        self.heads = [ValueHead.for_stream() for _ in names]
        for head in self.heads:
            head(trunk.example() if trunk else valuing)
        self.built = True

    def run(self, observation: Mapping[str, tf.Tensor], outputs: Tensors) -> tf.Tensor:
        """[rows, streams], in the environment's units."""
        if self.trunk:
            outputs = self.trunk.run(observation, (), None, None, False)[0]
        return tf.stack([head(outputs) for head in self.heads], axis=1)

    def parts(self) -> dict[str, list[keras.Variable]]:
        parts = {name: head.variables for name, head in zip(self.names, self.heads, strict=True)}
        return parts | ({"encoder": self.trunk.encoder.variables} if self.trunk else {})


class ActorCritic(Layer):
    """Its own normalisers, an actor, any critic that does not share its trunk, and the heads."""

    def __init__(
        self,
        preprocessors: dict[str, Preprocessor],
        actor: Trunk,
        critic: Trunk | None,
        policy_head: PolicyHead,
        value_head: ValueHead,
        streams: StreamHeads | None,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.preprocessors, self.actor, self.critic = preprocessors, actor, critic
        self.policy_head, self.value_head, self.streams = policy_head, value_head, streams
        self.built = True

    @property
    def value_heads(self) -> list[ValueHead]:
        """The reward's, and then each stream's."""
        return [self.value_head, *(self.streams.heads if self.streams else ())]

    def parts(self) -> dict[str, list[keras.Variable]]:
        """All variables, in named groups. Checkpoints rely on these names and orders."""
        parts = {f"input_{key}": layer.variables for key, layer in self.preprocessors.items()}
        for trunk in filter(None, (self.actor, self.critic)):
            parts[f"{trunk.name}_encoder"] = trunk.encoder.variables
            parts[f"{trunk.name}_memory"] = [v for cell in trunk.memory for v in cell.variables]
            parts[f"{trunk.name}_batch_norms"] = [norm.started for norm in trunk.batch_norms]
        if self.actor.pointer is not None:
            parts["pointer"] = self.actor.pointer.variables
        parts |= {head.name: head.variables for head in (self.policy_head, self.value_head)}
        streams = self.streams.parts() if self.streams else {}
        return parts | {f"streams/{name}": part for name, part in streams.items()}
