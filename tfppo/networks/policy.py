"""The policy: a Keras model from raw observations to action distributions and values."""

import contextlib
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.config import Config
from tfppo.distributions.action import ActionDistribution
from tfppo.envs.recipe import load
from tfppo.envs.spec import Spec
from tfppo.networks.actor_critic import Expert
from tfppo.networks.encoders import Encoder, flatten
from tfppo.networks.normalizer import Normalizer
from tfppo.networks.preprocessor import Preprocessor
from tfppo.networks.user_network import UserNetwork, copies


class Outputs(NamedTuple):
    """Per row. What was not asked for is empty."""

    #: `logits` [rows, heads, width], and `mean` and `log_std` [rows, size].
    parameters: dict[str, tf.Tensor]
    #: [rows], in reward units.
    value: Any
    #: The recurrent state after each row, in the order in which it was given.
    state: list[tf.Tensor]


class Policy(keras.Model):
    """Actor and critic for one `Spec`, with their normalisers; one of each per expert.

    `network` replaces the encoder that `config.network` names. The model keeps no recurrent state:
    that is a list of [lanes, size] tensors, the actors' and then those of any separate critics.
    """

    def __init__(
        self, spec: Spec, config: Config, network: Any = None, *, name: str = "policy"
    ) -> None:
        super().__init__(name=name, autocast=False)
        self.spec, self.config = spec, config
        if network is None and ":" in config.network:
            network = load(config.network, "network")
        own = copies(network)

        def make_encoder(inputs: Mapping[str, Preprocessor]) -> keras.Layer:
            if network is None:
                return Encoder(inputs, config, convolve=config.network.startswith("cnn"))
            if inputs.keys() == spec.actor_inputs.keys():
                return UserNetwork(inputs, next(own))
            return Encoder(inputs, config, convolve=True)  # A centralised critic's inputs differ.

        with _seeded(config.seeds(f"weights of {name}")):
            self.experts = [
                Expert(spec, config, make_encoder, f"expert_{i}") for i in range(config.num_experts)
            ]
        self.reward_normalizer = Normalizer(name="rewards") if config.normalize_rewards else None
        model = self.experts[0]
        if network is not None:
            model.actor.encoder.warn_if_inexact()
        sizes = [layer.state_size for expert in self.experts for layer in expert.actor.memory]
        self.separate_critic = model.critic is not None
        self.state_sizes = tuple(sizes * (2 if self.separate_critic else 1))
        #: The parts of the state that the actor and the critic read: the same, with one trunk.
        self.actor_states = slice(0, len(sizes))
        self.critic_states = slice(len(self.state_sizes) - len(sizes), None)
        self.ratio_groups = spec.actions.groups(config.ratio_groups)
        self.built = True

    def call(self, observation: Any, state: Sequence[tf.Tensor] | None = None) -> Outputs:
        """One step for a batch, nested like the space or by input name. No state means zeros.

        A centralised critic runs only if its inputs are there, by name.
        """
        if not (
            isinstance(observation, Mapping) and self.spec.actor_inputs.keys() <= {*observation}
        ):
            observation = {x.name: x.pick(observation) for x in self.spec.observation_leaves}
        critic = self.spec.critic_inputs.keys() <= observation.keys()
        if state is None:
            rows = tf.shape(next(iter(observation.values())))[0]
            sizes = self.state_sizes if critic else self.state_sizes[self.actor_states]
            state = [tf.zeros((rows, size)) for size in sizes]
        return self.forward(observation, state, critic=critic)

    def forward(
        self,
        observation: Mapping[str, tf.Tensor],
        state: Sequence[tf.Tensor],
        first: tf.Tensor | None = None,
        active: tf.Tensor | None = None,
        *,
        actor: bool = True,
        critic: bool = True,
        training: bool = False,
    ) -> Outputs:
        """Runs the actor, the critic or both. `state` holds only the parts that they read.

        With `first` [time, lanes], the rows are sequences, time-major. The actor's memory stands
        still on rows that are not `active`. Every expert runs on every row, and each row takes the
        outputs of its own, which keeps shapes static.
        """
        task = self.expert_of(observation) if len(self.experts) > 1 else None
        states, after = iter(state), []

        def features(trunks: list[Any], active: tf.Tensor | None) -> list[tf.Tensor]:
            results = []
            for i, trunk in enumerate(trunks):
                advance = active
                if task is not None:
                    advance = task == i if active is None else (task == i) & active
                before = list(itertools.islice(states, len(trunk.memory)))
                x, new = trunk.features(observation, before, first, advance, training)
                results.append(x)
                after.extend(new)
            return results

        parameters, value = {}, ()
        if actor or not self.separate_critic:
            xs = features([e.actor for e in self.experts], active if self.spec.outlives else None)
        if actor:
            heads = [e.policy_head(x) for e, x in zip(self.experts, xs, strict=True)]
            parameters = _select(task, heads)
        if critic:
            xs = features([e.critic for e in self.experts], None) if self.separate_critic else xs
            value = _select(task, [e.value_head(x) for e, x in zip(self.experts, xs, strict=True)])
        return Outputs(parameters, value, after)

    def distribution(
        self, parameters: Mapping[str, tf.Tensor], mask: tf.Tensor | None = None
    ) -> ActionDistribution:
        """The distribution over the actions that the flat `mask` [rows, mask_size] allows."""
        index, legal = self.spec.mask_index, None
        if self.spec.mask_size:
            entries = tf.cast(mask, tf.int32)
            ends = [tf.ones_like(entries[:, :1]), tf.zeros_like(entries[:, :1])]
            legal = tf.gather(tf.concat([entries, *ends], axis=1), index, axis=1) > 0
        elif index.any():
            legal = tf.constant(index == 0)
        return ActionDistribution(parameters, legal)

    def expert_of(self, observation: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """[rows]: the task element, counted from the start of its space."""
        key, index, start = self.task_element()
        return tf.cast(flatten(observation[key])[:, index], tf.int32) - start

    def task_element(self) -> tuple[str, int, int]:
        """The input that holds the task id, its flat index there, and the id of expert 0."""
        key, index = self.spec.locate(self.config.expert_key)
        space = self.spec.inputs[key]
        counted = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        return key, index, int(np.ravel(space.start)[index]) if counted else 0

    def decode(self, sample: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """A sample as the environment takes it, by leaf: `ActionLayout.decode` in a graph."""
        actions, ready, result = self.spec.actions, {}, {}
        if actions.heads:
            ready["discrete"] = sample["discrete"] + actions.starts
        if actions.size:
            above = tf.maximum(sample["continuous"], actions.low)
            ready["continuous"] = tf.minimum(above, actions.high)
        for leaf in actions.leaves:
            kind, part = actions.places[leaf.name]
            values, dtype = ready[kind][:, part], leaf.space.dtype
            if kind == "continuous" and dtype.kind != "f":
                values = tf.round(values)
            values = tf.reshape(values, (-1, *leaf.space.shape))
            result[leaf.name] = tf.cast(values, np.float32 if dtype == np.float64 else dtype)
        return result

    def parts(self) -> dict[str, list[keras.Variable]]:
        """All variables, in groups whose names do not depend on Keras' own."""
        parts = {f"{e.name}/{name}": part for e in self.experts for name, part in e.parts().items()}
        if self.reward_normalizer:
            parts["rewards"] = self.reward_normalizer.variables
        return parts


def _select(task: tf.Tensor | None, candidates: list[Any]) -> Any:
    """For each row, the entry of its own expert's nest of tensors."""

    def choose(*options: tf.Tensor) -> tf.Tensor:
        chosen = options[0]
        for i, option in enumerate(options[1:], start=1):
            own = tf.reshape(task == i, (-1, *[1] * (len(option.shape) - 1)))
            chosen = tf.where(own, option, chosen)
        return chosen

    return tf.nest.map_structure(choose, *candidates)


@contextlib.contextmanager
def _seeded(seeds: np.random.SeedSequence) -> Iterator[None]:
    """Keras' initialisers take their seeds from Python's `random`."""
    state = random.getstate()
    random.seed(int(seeds.generate_state(1)[0]))
    try:
        yield
    finally:
        random.setstate(state)
