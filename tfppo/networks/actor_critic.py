"""One complete actor-critic network. A policy has one, or one per task."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfppo.config import Config
from tfppo.envs.spec import Spec
from tfppo.networks.cells import CELLS
from tfppo.networks.encoders import dense
from tfppo.networks.layer import Part
from tfppo.networks.normalizer import Normalizer
from tfppo.networks.preprocessor import Preprocessor

#: An entropy bonus would raise `log_std` for ever, and a sure reward would lower it.
LOG_STD_RANGE = (-20.0, 2.0)
#: Bounds further apart than this stand for "no limit", and do not set the scale of actions.
_WIDEST = 1e4

MakeEncoder = Callable[[Mapping[str, Preprocessor]], keras.Layer]


class Trunk(Part):
    """Prepared inputs, an encoder, then any memory."""

    def __init__(
        self, inputs: dict[str, Preprocessor], encoder: keras.Layer, config: Config, name: str
    ) -> None:
        super().__init__(name=name)
        self.inputs, self.encoder = inputs, encoder
        blank = {key: tf.zeros((1, *each.prepared_shape)) for key, each in inputs.items()}
        self.size = encoder(blank).shape[-1]
        self.memory = []
        for _ in range(config.memory_layers if config.cell else 0):
            self.memory.append(CELLS[config.cell or ""](self.size, config.nlstm))
            self.size = config.nlstm
        self.built = True

    def features(
        self,
        observation: Mapping[str, tf.Tensor],
        state: Sequence[tf.Tensor],
        first: tf.Tensor | None,
        advance: tf.Tensor | None,
        training: bool,
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Each row's features and the state after it. See `Memory.unroll` for the arguments."""
        prepared = {key: prepare(observation[key]) for key, prepare in self.inputs.items()}
        x, after = self.encoder(prepared, training=training), []
        for layer, before in zip(self.memory, state, strict=True):
            after.append(layer.unroll(x, before, first, advance))
            x = after[-1][:, : layer.units]
        return x, after


class PolicyHead(Part):
    """From features to the parameters of an `ActionDistribution`."""

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(name="policy_head")
        self.actions = actions = spec.actions
        self.linear = dense(actions.heads * actions.width + actions.size, config.policy_gain)
        half = actions.high.astype(float) / 2 - actions.low.astype(float) / 2
        scaled = config.scale_actions & (half > 0) & (half < _WIDEST)
        self.radius = np.where(scaled, half, 1).astype(np.float32)
        self.centre = np.where(scaled, actions.low + self.radius, 0).astype(np.float32)
        if actions.size:
            self.log_std = self.add_weight(
                (actions.size,),
                keras.initializers.Constant(config.initial_log_std),
                constraint=lambda log_std: tf.clip_by_value(log_std, *LOG_STD_RANGE),
                name="log_std",
            )

    def call(self, features: tf.Tensor) -> dict[str, tf.Tensor]:
        actions, parameters = self.actions, {}
        logits = mean = self.linear(features)
        if actions.heads and actions.size:
            logits, mean = tf.split(logits, [actions.heads * actions.width, actions.size], axis=-1)
        if actions.heads:
            parameters["logits"] = tf.reshape(logits, (-1, actions.heads, actions.width))
        if actions.size:
            parameters["mean"] = self.centre + self.radius * mean
            parameters["log_std"] = tf.zeros_like(mean) + (self.log_std.value + np.log(self.radius))
        return parameters


class ValueHead(Part):
    """From features to a value in reward units. The layer learns in its normaliser's units."""

    def __init__(self, config: Config) -> None:
        super().__init__(name="value_head")
        self.linear = dense(1, config.value_gain)
        self.preserves = config.value_normalizer == "popart"
        self.normalizer: Normalizer | None = None
        if config.value_normalizer != "none":
            self.normalizer = Normalizer(memory=0.99, epsilon=1e-4, name="normalizer")

    def call(self, features: tf.Tensor) -> tf.Tensor:
        value = self.linear(features)[:, 0]
        return value if self.normalizer is None else self.normalizer.invert(value)

    def absorb(self, sums: tf.Tensor) -> None:
        """Follows new targets. PopArt (van Hasselt et al. 2016) keeps every value as it was."""
        if (normalizer := self.normalizer) is None:
            return
        shift, scale = tf.identity(normalizer.shift.value), tf.identity(normalizer.scale.value)
        normalizer.absorb(sums)
        if self.preserves:
            stretch = normalizer.scale.value / scale
            self.linear.kernel.assign(self.linear.kernel.value * stretch)
            self.linear.bias.assign(self.linear.bias.value * stretch + normalizer(shift))


class Expert(Part):
    """Its own normalisers, an actor, a critic that may share the actor's trunk, and the heads."""

    def __init__(self, spec: Spec, config: Config, make_encoder: MakeEncoder, name: str) -> None:
        super().__init__(name=name)
        task, index = spec.locate(config.expert_key) if config.num_experts > 1 else (None, 0)
        self.preprocessors = {}
        for key, space in spec.inputs.items():
            size = int(np.prod(space.shape))
            stride = size // spec.frame_stack
            exempt = list(range(index % stride, size, stride)) if key == task else []
            self.preprocessors[key] = Preprocessor(space, config, exempt, name=key)

        def trunk(keys: Mapping[str, Any], name: str) -> Trunk:
            inputs = {key: self.preprocessors[key] for key in keys}
            return Trunk(inputs, make_encoder(inputs), config, name)

        self.actor = trunk(spec.actor_inputs, "actor")
        separate = config.value_network == "copy" or spec.critic_space is not None
        self.critic = trunk(spec.critic_inputs, "critic") if separate else None
        self.policy_head, self.value_head = PolicyHead(spec, config), ValueHead(config)
        self.policy_head(tf.zeros((1, self.actor.size)))
        self.value_head(tf.zeros((1, (self.critic or self.actor).size)))
        self.built = True

    def parts(self) -> dict[str, list[keras.Variable]]:
        """All variables, in named groups. Checkpoints rely on these names and orders."""
        parts = {f"input_{key}": layer.variables for key, layer in self.preprocessors.items()}
        for trunk in filter(None, (self.actor, self.critic)):
            parts[f"{trunk.name}_encoder"] = trunk.encoder.variables
            parts[f"{trunk.name}_memory"] = [v for layer in trunk.memory for v in layer.variables]
        return parts | {head.name: head.variables for head in (self.policy_head, self.value_head)}
