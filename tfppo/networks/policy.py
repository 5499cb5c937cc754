"""The policy: a Keras model from raw observations to action distributions and values."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.backend import graphs, private
from tfppo.config import Config, checks
from tfppo.config.imports import name_of
from tfppo.distributions import ActionDistribution, Distribution, Noise
from tfppo.distributions.action import Categorical, Sample
from tfppo.distributions.chain import Chain
from tfppo.distributions.noise import NoiseLayout
from tfppo.envs.items import Rooms
from tfppo.envs.spaces import MASK
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.maths.loops import where_rows
from tfppo.networks.actor_critic import RESERVED, Trunk
from tfppo.networks.builder import NetworkBuilder
from tfppo.networks.inputs.normalizer import Normalizer
from tfppo.networks.inputs.preprocessor import PROBE_ROWS
from tfppo.networks.layer import Tensors, flatten, seeded
from tfppo.networks.memory.recurrent import CellLike, State
from tfppo.networks.precision import Precision
from tfppo.networks.row_noise import DROPOUT_SEED, draw_seeds
from tfppo.networks.user_network import NetworkLike
from tfppo.resources import Layout


class Prediction(NamedTuple):
    """What calling a policy gives, per row."""

    #: `logits` [rows, heads, width], and the continuous ones, such as `mean` [rows, controls].
    #: If a head points or depends on another, the logits are flat, like a mask.
    parameters: Tensors
    #: [rows], in reward units. Empty if the critic did not run.
    value: tf.Tensor
    #: The recurrent state after each row, in the order in which it was given.
    state: State


class ForwardPass(NamedTuple):
    """A `Prediction`, and what loss terms may also read."""

    parameters: Tensors
    value: tf.Tensor
    state: State
    #: What the actor's heads read, and the other outputs of the user's networks.
    features: tf.Tensor | None
    extras: Tensors
    #: [rows, streams]: the values of any objectives and costs, in the environment's units.
    streams: tf.Tensor | None = None


class Decision(NamedTuple):
    """What `Policy.decide` gives, per row."""

    #: As the buffer keeps it, and as the environment takes it, by leaf name.
    sample: Sample
    action: Tensors
    state: State
    distribution: ActionDistribution

    @property
    def outputs(self) -> Tensors:
        """The action and the next state, under the names that an export gives them."""
        return self.action | {f"next_state_{i}": x for i, x in enumerate(self.state)}


class LossTerms:
    """The terms that were made for one policy, each beside what it was made from."""

    def __init__(self) -> None:
        self.made: list[tuple[object, Any]] = []


class Policy(keras.Model):
    """A Keras model of the actor, the critic and their normalisers, for the spaces in `spec`.

    `network`, `critic`, `memory` and `distribution` replace the parts that `config` names. The
    model keeps no recurrent state: that is a list of [lanes, size] tensors, the actors' and then
    those of any separate critics.
    """

    def __init__(
        self,
        spec: Spec,
        config: Config,
        network: NetworkLike | None = None,
        *,
        critic: NetworkLike | None = None,
        memory: CellLike | None = None,
        distribution: type[Distribution] | None = None,
        name: str = "policy",
    ) -> None:
        super().__init__(name=name, autocast=False, dtype="float32")
        checks.require_within_limits(config)
        if type(self).call is not Policy.call and not config.legacy_networks:
            problem = f"Training and acting do not use {type(self).__name__}.call."
            raise UsageError(f"{problem} Override forward or distribution instead.")
        self.spec, self.config = spec, with_parts(config, network, critic, memory, distribution)
        if config.convolves and network is not None:
            self.config = self.config.replace(grids_as_images=True)
        with seeded(config.seeds(f"weights of {name}")):
            builder = NetworkBuilder(spec, self.config, network, critic, memory, distribution)
            self.experts = [builder.expert(index) for index in range(config.num_experts)]
        trunks = [e.actor for e in self.experts] + [e.critic for e in self.experts if e.critic]
        self.precision = Precision(trunks, config.precision)
        self.config = self.config.replace(precision=self.precision.name)
        #: Whether rows carry a seed for their dropout, as the input `DROPOUT_SEED`.
        self.has_dropout = any(trunk.draws for trunk in trunks)
        #: The batch normalisations whose moments may follow the data, between updates.
        self.batch_norms = [norm for trunk in trunks for norm in trunk.batch_norms]
        self.reward_normalizer = Normalizer(name="rewards") if config.normalize_rewards else None
        #: The loss terms that have weights, which are trained and saved with the policy.
        self.loss_layers: list[keras.Layer] = []
        self.loss_terms = LossTerms()
        self.continuous, self.separate_critic = builder.distribution, builder.separate_critic

        actors = [size for expert in self.experts for size in expert.actor.state_sizes]
        self.state_sizes = tuple(size for trunk in trunks for size in trunk.state_sizes)
        #: For each part of the state, the window of its cell, or 0.
        self.state_windows = tuple(window for trunk in trunks for window in trunk.state_windows)
        #: The parts of the state that the actor and the critic read: the same, with one trunk.
        self.actor_states = slice(0, len(actors))
        self.critic_states = slice(len(actors) if self.separate_critic else 0, None)
        self.ratio_groups = spec.actions.groups(config.ratio_groups)
        self.built = True

    def call(self, observation: Any, state: Sequence[tf.Tensor] | None = None) -> Prediction:
        """One step for a batch, nested like the space or by input name. No state means zeros.

        A critic with inputs of its own runs only if they are there.
        """
        spec = self.spec
        if not (isinstance(observation, Mapping) and spec.actor_inputs.keys() <= {*observation}):
            if any(leaf.among for leaf in spec.actor_leaves):
                raise UsageError(f"Give sets padded, by name: {', '.join(spec.actor_inputs)}.")
            lone = len(spec.actor_leaves) == 1 and not isinstance(observation, Mapping | tuple)
            nested, observation = observation, {}
            for leaf in spec.observation_leaves:
                if leaf in spec.actor_leaves:
                    observation[leaf.name] = nested if lone else leaf.pick(nested)
                elif not lone and leaf.path[0] in nested:
                    observation[leaf.name] = leaf.pick(nested)
        critic = spec.critic_inputs.keys() <= observation.keys()
        if state is None:
            rows = tf.shape(next(iter(observation.values())))[0]
            sizes = self.state_sizes if critic else self.state_sizes[self.actor_states]
            state = [tf.zeros((rows, size)) for size in sizes]
        return Prediction(*self.forward(observation, state, critic=critic)[:3])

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
    ) -> ForwardPass:
        """Runs the actor, the critic or both. `state` holds only the parts that they read.

        With `first` [time, lanes], the rows are sequences, time-major. The actor's memory stands
        still on rows that are not `active`. Every expert runs on every row, and each row takes the
        outputs of its own, which keeps shapes static.
        """
        task = self.expert_of(observation) if len(self.experts) > 1 else None
        states, after = iter(state), []

        def run(trunks: Sequence[Trunk], active: tf.Tensor | None) -> list[Tensors]:
            results = []
            for i, trunk in enumerate(trunks):
                advance = active
                if task is not None:
                    advance = task == i if active is None else (task == i) & active
                before = list(itertools.islice(states, len(trunk.state_sizes)))
                outputs, new = trunk.run(observation, before, first, advance, training)
                results.append(outputs)
                after.extend(new)
            return results

        parameters, value, named, streams = {}, (), {}, None
        if actor or not self.separate_critic:
            outputs = run([e.actor for e in self.experts], active if self.spec.outlives else None)
        if actor:
            heads = [e.policy_head(x) for e, x in zip(self.experts, outputs, strict=True)]
            parameters = _select(task, heads)
            named = _select(task, [_without(x, parameters) for x in outputs])
        extras = _without(named, RESERVED)
        if critic and self.separate_critic:
            outputs = run([e.critic for e in self.experts if e.critic], None)
            others = [_without(each, RESERVED) for each in outputs]
            extras |= {
                f"critic_{k}" if k in named else k: x for k, x in _select(task, others).items()
            }
        if critic:
            value = _select(
                task, [e.value_head(x) for e, x in zip(self.experts, outputs, strict=True)]
            )
        if critic and self.spec.streams:
            pairs = zip(self.experts, outputs, strict=True)
            streams = _select(task, [e.streams.run(observation, x) for e, x in pairs if e.streams])
            value += self._objectives_value(streams)
        return ForwardPass(parameters, value, after, named.get("features"), extras, streams)

    def _objectives_value(self, streams: tf.Tensor) -> tf.Tensor:
        """Their weighted sum. The reward's own head is left with the rest, such as bonuses."""
        weights = self.config.reward_scale * tf.constant(self.config.reward_weights, tf.float32)
        if self.reward_normalizer:
            weights *= self.reward_normalizer.scale.value
        return tf.stop_gradient(tf.reduce_sum(weights * streams[:, : weights.shape[0]], axis=1))

    def prepare(self, observation: Mapping[str, tf.Tensor]) -> Tensors:
        """The actor's inputs as its network gets them, by name. With experts, as the first does."""
        return self.experts[0].actor.prepare(observation)

    def batch_sums(
        self, observation: Mapping[str, tf.Tensor], acting: tf.Tensor, valued: tf.Tensor
    ) -> list[tf.Tensor]:
        """What each of the `batch_norms` measures on some rows.

        `acting` and `valued` are the rows' weights [rows, experts] for actors and for critics.
        """
        trunks = [(e.actor, acting[:, i]) for i, e in enumerate(self.experts)]
        trunks += [(e.critic, valued[:, i]) for i, e in enumerate(self.experts) if e.critic]
        return [x for t, w in trunks if t.batch_norms for x in t.batch_sums(observation, w)]

    def distribution(
        self, parameters: Mapping[str, tf.Tensor], mask: tf.Tensor | None = None
    ) -> ActionDistribution:
        """The distribution over the actions that the flat `mask` [rows, entries] allows.

        Collection, the loss, `act` and the export all go through this method.
        """
        actions = self.spec.actions
        parts: dict[str, Distribution] = {}
        if tables := self.spec.tables:
            logits, legal = tables.split(parameters["logits"], tables.heads, keras.ops), None
            if mask is not None:
                mask = tf.cast(mask, tf.bool)
                if tables.points:
                    mask = tables.resized(mask, keras.ops.shape(logits[0])[1], keras.ops)
                legal = tables.legal(mask, keras.ops)
            parts["discrete"] = Chain([*logits.values()], legal, tables.contexts, tables.dropped)
        elif actions.heads:
            parts["discrete"] = Categorical(parameters["logits"], self._legal(mask))
        if actions.size:
            own = {name: parameters[name] for name in self.continuous.parameters}
            parts["continuous"] = self.continuous(actions.low, actions.high, **own)
        return ActionDistribution(parts)

    def can_act(self, mask: tf.Tensor) -> tf.Tensor:
        """[rows]: whether the flat `mask` allows any action."""
        if tables := self.spec.tables:
            return tf.reduce_any(tables.legal(mask, keras.ops)[0], -1)
        return tf.reduce_all(tf.reduce_any(self._legal(mask), -1), -1)

    def _legal(self, mask: tf.Tensor | None) -> tf.Tensor | None:
        """[rows, heads, width]: the logits that are neither padding nor masked, or None for all."""
        index = self.spec.actions.mask_index(0 if mask is None else mask.shape[1])
        if mask is None:
            return tf.constant(index == 0) if index.any() else None
        entries = tf.cast(mask, tf.int32)
        ends = [tf.ones_like(entries[:, :1]), tf.zeros_like(entries[:, :1])]
        return tf.gather(tf.concat([entries, *ends], axis=1), index, axis=1) > 0

    def decide(self, inputs: Mapping[str, tf.Tensor], noise: Noise | None = None) -> Decision:
        """Acts for one step on the `actor_layout`: by sampling or, with no noise, by the mode."""
        state = [inputs[f"state_{i}"] for i in range(self.actor_states.stop)]
        with self.precision.full():
            outputs = self.forward(inputs, state, critic=False)
        distribution = self.distribution(outputs.parameters, inputs.get(MASK))
        sample = distribution.mode() if noise is None else distribution.sample(noise)
        return Decision(sample, self._to_action(sample), outputs.state, distribution)

    @property
    def actor_layout(self) -> Layout:
        """The shape and dtype of one row of all that `decide` reads."""
        spec, sizes = self.spec, self.state_sizes[self.actor_states]
        layout = {name: spec.layout[name] for name in spec.actor_inputs}
        if spec.mask_size:
            layout[MASK] = (None if spec.point_at else spec.mask_size,), bool
        return layout | {f"state_{i}": ((size,), np.float32) for i, size in enumerate(sizes)}

    def examples(self, rows: int, rooms: Rooms | None = None) -> dict[str, np.ndarray]:
        """A batch of plausible values for every input, the mask and every part of the state."""
        rng = np.random.default_rng(0)
        values = self.spec.examples(rows, rng, rooms)
        if len(self.experts) > 1:
            key, index, start = self.task_element()
            values[key].reshape(rows, -1)[:, index] = start + np.arange(rows) % len(self.experts)
        for i, size in enumerate(self.state_sizes):
            values[f"state_{i}"] = rng.uniform(-1, 1, (rows, size)).astype(np.float32)
        if self.has_dropout:
            values[DROPOUT_SEED] = draw_seeds(rng, rows)
        return values | (
            {MASK: np.ones((rows, self.spec.mask_size), bool)} if self.spec.mask_size else {}
        )

    @functools.cached_property
    def noise_layout(self) -> NoiseLayout:
        """The random numbers that sampling one action takes."""
        actions, examples = self.spec.actions, self.examples(PROBE_ROWS)
        sample = functools.partial(self.decide, tf.nest.map_structure(tf.constant, examples))
        width = self.spec.width(self.spec.first_rooms)
        return NoiseLayout.of(sample, PROBE_ROWS, actions.heads, width, actions.size)

    @property
    def suits_xla(self) -> bool:
        """Whether XLA can compile the policy faithfully, and would make it faster."""
        return self.workload.suits_xla

    @functools.cached_property
    def workload(self) -> graphs.Workload:
        """The cost of one row, judged by the ops of the networks and the distribution."""
        return self._workload(None)

    def workload_with(self, rooms: Rooms) -> graphs.Workload:
        """The same, for sets of that size."""
        return self.workload if rooms == self.spec.first_rooms else self._workload(rooms)

    def _workload(self, rooms: Rooms | None) -> graphs.Workload:
        def everything() -> object:
            inputs = tf.nest.map_structure(tf.constant, self.examples(PROBE_ROWS, rooms))
            state = [inputs[f"state_{i}"] for i in range(len(self.state_sizes))]
            outputs = self.forward(inputs, state, training=True)
            distribution = self.distribution(outputs.parameters, inputs.get(MASK))
            return outputs.value, distribution.log_prob(distribution.mode()), distribution.entropy()

        return graphs.Workload.of(everything, PROBE_ROWS)

    @property
    def values_drift(self) -> bool:
        """Whether updating the value normaliser changes the values: ValueNorm does, PopArt not."""
        head = self.experts[0].value_head
        return head.normalizer is not None and not head.preserves

    def value_units(self, expert: tf.Tensor, head: int = 0) -> tuple[tf.Tensor, tf.Tensor]:
        """By row: the shift and the scale to the units that one of the `value_heads` learns in."""
        normalizers = [x for each in self.experts if (x := each.value_heads[head].normalizer)]
        if not normalizers:
            return tf.zeros(()), tf.ones(())
        shift = tf.stack([each.shift.value for each in normalizers])
        scale = tf.stack([each.scale.value for each in normalizers])
        return tf.gather(shift, expert), tf.gather(scale, expert)

    def set_log_std(self, value: float) -> None:
        """Sets the log deviation of every control, in every expert."""
        weights = [x for each in self.experts if (x := each.policy_head.log_std) is not None]
        if self.spec.actions.size and not weights:
            raise UsageError("`initial_log_std` cannot apply: this policy has no log_std weight.")
        for log_std in weights:
            log_std.assign(np.full(log_std.shape, value, np.float32))

    def expert_of(self, observation: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """[rows]: the index of each row's expert."""
        key, index, start = self.task_element()
        return tf.cast(flatten(observation[key])[:, index], tf.int32) - start

    def task_element(self) -> tuple[str, int, int]:
        """The input that holds the task id, its flat index there, and the id of expert 0."""
        key, index = self.spec.locate(self.config.expert_key)
        space = self.spec.inputs[key]
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return key, index, int(np.ravel(space.start)[index])
        return key, index, 0

    def parts(self) -> dict[str, list[keras.Variable]]:
        """All variables, in groups whose names do not depend on Keras' own."""
        parts = {f"{e.name}/{name}": part for e in self.experts for name, part in e.parts().items()}
        if self.reward_normalizer:
            parts["rewards"] = self.reward_normalizer.variables
        for i, layer in enumerate(self.loss_layers):
            parts[f"losses/{i}_{type(layer).__name__}"] = layer.variables
        grouped = {id(variable) for part in parts.values() for variable in part}
        return parts | {"subclass": [each for each in self.variables if id(each) not in grouped]}

    def switches(self) -> list[keras.Layer | keras.Variable]:
        """Every layer and variable that can be frozen, each after what contains it."""
        return [*private.sublayers(self), *self.variables]

    def _to_action(self, sample: Sample) -> Tensors:
        """A sample as the environment takes it, by leaf: offset, clipped and rounded."""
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
            values = tf.reshape(values, (-1, *leaf.shape))
            result[leaf.name] = tf.cast(values, np.float32 if dtype == np.float64 else dtype)
        return result


def with_parts(
    config: Config, network: object, critic: object, memory: object, distribution: object
) -> Config:
    """`config` with the names of the parts that were given, so that a checkpoint can find them."""
    parts = {"critic_network": critic, "memory_cell": memory, "distribution": distribution}
    names: dict[str, str | None]
    names = {setting: name_of(part) for setting, part in parts.items() if part is not None}
    if network is not None:
        names = {"network": name_of(network), "memory_cell": config.cell} | names
    return config.replace(**names) if names else config


def _without(outputs: Tensors, names: Collection[str]) -> Tensors:
    return {name: x for name, x in outputs.items() if name not in names}


def _select(task: tf.Tensor | None, candidates: list[Any]) -> Any:
    """For each row, the entry of its own expert's nest of tensors."""

    def choose(*options: tf.Tensor) -> tf.Tensor:
        chosen = options[0]
        for i, option in enumerate(options[1:], start=1):
            chosen = where_rows(task == i, option, chosen)
        return chosen

    return tf.nest.map_structure(choose, *candidates)
