"""From a minibatch's gradient to a step: regularisers, clipping and Keras optimisers."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfppo.config.imports import label, load, parameters, required_parameters
from tfppo.errors import UsageError, brief
from tfppo.networks.policy import Policy
from tfppo.ppo.hyperparameters import Hyperparameters
from tfppo.ppo.whitened import WhitenedAdam

#: A Keras optimiser's name, a `module:callable`, a function that makes one, or one to copy.
OptimizerLike: TypeAlias = str | Callable[..., keras.Optimizer] | keras.Optimizer
#: A variable as a checkpoint finds it: its entry in `Policy.parts`, and its place there.
Member = tuple[str, int]
#: What a function that needs a rate is called with. `lr` replaces it.
_PLACEHOLDER_RATE = 1e-3


class Group(NamedTuple):
    """Variables that are clipped together: an expert, or its actor or its critic."""

    #: None for what all experts share, such as a loss term's weights.
    expert: int | None
    is_critic: bool


@dataclasses.dataclass(frozen=True)
class Cohort:
    """Variables of one group that began to learn together, and so share a count of steps."""

    group: Group
    members: dict[Member, keras.Variable]
    optimizer: keras.Optimizer


class Optimizer:
    """Steps the trainable variables of `policy`. One that is thawed later joins a new cohort."""

    def __init__(
        self, policy: Policy, kind: OptimizerLike, weight_decay: float | None, critic_apart: bool
    ) -> None:
        if critic_apart and not policy.separate_critic:
            raise UsageError("`critic_lr` needs a critic of its own. Set `value_network='copy'`.")
        self._policy, self._critic_apart = policy, critic_apart
        self._kind, self._weight_decay = kind, weight_decay
        self.cohorts: list[Cohort] = []
        self.enrol()

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for cohort in self.cohorts for variable in cohort.optimizer.variables]

    def enrol(self) -> None:
        """Gives an optimiser to the trainable variables that have none."""
        known = {id(v) for cohort in self.cohorts for v in cohort.members.values()}
        newcomers: dict[tuple[Group, str], list[Member]] = {}
        for member, variable in self._members():
            if variable.trainable and id(variable) not in known:
                known.add(id(variable))
                # A loss term may be dropped on resuming, and its state with it.
                apart = "" if member[0].startswith("expert_") else member[0]
                newcomers.setdefault((self._group(member), apart), []).append(member)
        self.cohorts += map(self._cohort, newcomers.values())

    @property
    def refreshes(self) -> bool:
        """Whether its kind has work that is done between updates, by `refresh`."""
        return any(hasattr(cohort.optimizer, "refresh") for cohort in self.cohorts)

    def refresh(self) -> None:
        for cohort in self.cohorts:
            cohort.optimizer.refresh()

    def set_rates(self, hyperparameters: Hyperparameters) -> None:
        for cohort in self.cohorts:
            is_critic = cohort.group.is_critic
            cohort.optimizer.learning_rate = (
                hyperparameters.critic_lr if is_critic else hyperparameters.lr
            )

    def clip(
        self, gradient: list[tf.Tensor], limit: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Adds the regularisers' gradient and clips each group. Also returns the unclipped norm."""
        gradient = [
            g + _regularizer_gradient(v) if v.regularizer else g
            for g, v in zip(gradient, self._policy.trainable_variables, strict=True)
        ]
        groups: dict[Group, list[int]] = {}
        for cohort in self.cohorts:
            groups.setdefault(cohort.group, []).extend(self._places(cohort))
        squares = tf.zeros(())
        for places in filter(None, groups.values()):
            norm = tf.linalg.global_norm([gradient[i] for i in places])
            squares += tf.square(norm)
            shrink = tf.minimum(limit / norm, 1.0)
            for i in places:
                gradient[i] *= shrink
        return gradient, tf.sqrt(squares)

    def apply(self, gradient: list[tf.Tensor], moving: tf.Tensor | None) -> None:
        """Steps the experts in `moving` [experts], or all. Momentum must not move the others."""
        variables = self._policy.trainable_variables
        for cohort in self.cohorts:
            pairs = [(gradient[i], variables[i]) for i in self._places(cohort)]

            def step(
                cohort: Cohort = cohort, pairs: list[tuple[tf.Tensor, keras.Variable]] = pairs
            ) -> None:
                cohort.optimizer.apply_gradients(pairs)

            if pairs and moving is None:
                step()
            elif pairs and moving is not None:
                expert = cohort.group.expert
                tf.cond(
                    tf.reduce_any(moving) if expert is None else moving[expert], step, lambda: None
                )

    def state(self) -> list[dict[str, Any]]:
        return [
            {
                "members": list(map(list, cohort.members)),
                "variables": [variable.numpy() for variable in cohort.optimizer.variables],
            }
            for cohort in self.cohorts
        ]

    def restore(self, state: Sequence[Mapping[str, Any]]) -> None:
        """A cohort with no `members` stands for all that a new optimiser has, in order."""
        if state and state[0]["members"] is None:
            ours = [c for c in self.cohorts if next(iter(c.members))[0].startswith("expert_")]
            _assign(
                [v for cohort in ours for v in cohort.optimizer.variables], state[0]["variables"]
            )
            return
        present, self.cohorts = dict(self._members()), []
        for saved in state:
            members = [(part, index) for part, index in saved["members"]]
            if all(member in present for member in members):
                self.cohorts.append(self._cohort(members))
                _assign(self.cohorts[-1].optimizer.variables, saved["variables"])
        self.enrol()

    def _members(self) -> Iterator[tuple[Member, keras.Variable]]:
        for part, variables in self._policy.parts().items():
            yield from (((part, index), variable) for index, variable in enumerate(variables))

    def _group(self, member: Member) -> Group:
        owner, _, part = member[0].partition("/")
        if not owner.startswith("expert_"):
            return Group(0 if len(self._policy.experts) == 1 else None, False)
        is_critic = self._critic_apart and part.startswith(("critic", "value", "streams"))
        return Group(int(owner.removeprefix("expert_")), is_critic)

    def _cohort(self, members: list[Member]) -> Cohort:
        present, optimizer = dict(self._members()), _make(self._kind)
        if self._weight_decay is not None:
            optimizer.weight_decay = self._weight_decay
        optimizer.build([present[member] for member in members])
        return Cohort(self._group(members[0]), {m: present[m] for m in members}, optimizer)

    def _places(self, cohort: Cohort) -> list[int]:
        """Where the cohort's variables are in `policy.trainable_variables`, unless frozen."""
        place = {id(variable): i for i, variable in enumerate(self._policy.trainable_variables)}
        return [place[id(v)] for v in cohort.members.values() if id(v) in place]


def own_rate(kind: OptimizerLike) -> float | None:
    """The learning rate that the user gave an optimiser, unless it is Keras' default."""
    if isinstance(kind, str) and ":" not in kind:
        return None
    optimizer = _make(kind)
    default = parameters(type(optimizer)).get("learning_rate")
    rate = float(f"{float(optimizer.learning_rate):.7g}")  # It is kept in float32.
    return None if rate in (_PLACEHOLDER_RATE, default and default.default) else rate


def _make(kind: OptimizerLike) -> keras.Optimizer:
    if kind == "whitened":
        return WhitenedAdam(epsilon=1e-5)
    if isinstance(kind, str) and ":" not in kind:
        epsilon = {"epsilon": 1e-5} if kind in ("adam", "adamw") else {}  # As in baselines.
        return type(keras.optimizers.get(kind))(**epsilon)
    made = source = load(kind, "optimizer") if isinstance(kind, str) else kind
    if callable(source):
        required = required_parameters(source)
        made = source(*[_PLACEHOLDER_RATE] * len(required)) if len(required) < 2 else source
    if not isinstance(made, keras.Optimizer):
        raise UsageError(
            f"The optimizer {label(source)} must be a function without arguments that returns a "
            f"Keras optimiser, not {brief(repr(made))}."
        )
    if not isinstance(made.learning_rate, keras.Variable):
        raise UsageError(f"The optimizer {label(source)} has a schedule. Give that as `lr`.")
    return made.from_config(made.get_config()) if made is source or made.built else made


def _assign(variables: Iterable[keras.Variable], values: Iterable[np.ndarray]) -> None:
    variables, values = list(variables), list(values)
    if [tuple(v.shape) for v in variables] != [getattr(x, "shape", ()) for x in values]:
        raise UsageError(
            "The stored optimiser does not fit. Load the agent with the optimizer and the frozen "
            "layers that it had, or start a new run from its weights with `load_path`."
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _regularizer_gradient(variable: keras.Variable) -> tf.Tensor:
    with tf.GradientTape() as tape:
        tape.watch(variable.value)
        penalty = variable.regularizer(variable)
    return tape.gradient(penalty, variable.value)
