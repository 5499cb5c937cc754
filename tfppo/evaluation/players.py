"""Who can play in an evaluation: live policies, SavedModels, the user's function, or chance."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfppo.backend.programs import Arrays, Execution
from tfppo.config import Config
from tfppo.config.imports import label
from tfppo.envs.checks import conform
from tfppo.envs.spaces import MASK, map_leaves
from tfppo.envs.spec import Spec
from tfppo.errors import EnvError, UsageError, brief
from tfppo.networks.policy import Policy
from tfppo.rollouts.actor import WANTED, Actor, PolicyActor

#: From one raw observation, its action mask or None, and a generator to an action.
Strategy: TypeAlias = Callable[[Any, np.ndarray | None, np.random.Generator], Any]


class Player(Protocol):
    """One side of a game: it has an actor for each of the game's policies."""

    def actor(self, name: str, spec: Spec, seeds: np.random.SeedSequence) -> Actor:
        """The actor for the policy called `name`, up to date and newly seeded."""


@dataclasses.dataclass
class TrainedPlayer:
    """The `Player` of policies or their exports, with the settings of their training."""

    actors: Mapping[str, Actor]
    config: Config
    #: Whether each game that it was evaluated in is competitive.
    competitive: dict[str, bool] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, policies: Mapping[str, Policy], config: Config) -> "TrainedPlayer":
        execution, seeds = config.select(Execution), config.seeds("acting")
        return cls({k: PolicyActor(each, execution, seeds) for k, each in policies.items()}, config)

    def actor(self, name: str, spec: Spec, seeds: np.random.SeedSequence) -> Actor:
        if name not in self.actors and len(self.actors) > 1:
            raise UsageError(f"There is no policy for {name}, only for {', '.join(self.actors)}.")
        actor = self.actors.get(name) or next(iter(self.actors.values()))
        if reason := spec.difference(actor.spec, actor_only=True):
            raise UsageError(f"The policy does not fit this environment: {reason}.")
        actor.rng = np.random.default_rng(seeds)
        actor.refresh()
        return actor


@dataclasses.dataclass
class ScriptedPlayer:
    """The `Player` that follows a `strategy` or, without one, plays at random."""

    strategy: Strategy | None = None

    def actor(self, name: str, spec: Spec, seeds: np.random.SeedSequence) -> Actor:
        if self.strategy:
            spec.refuse_sets(f"The opponent {label(self.strategy)}")
        return ScriptedActor(spec, np.random.default_rng(seeds), self.strategy)


class ExportActor:
    """Plays through the signatures of a loaded SavedModel."""

    def __init__(self, model: tf.Module, spec: Spec) -> None:
        self._model, self.spec, self.rng = model, spec, np.random.default_rng()
        self._inputs = model.signatures["serving_default"].structured_input_signature[1]
        count = sum(name.startswith("state_") for name in self._inputs)
        self.state_sizes = [self._inputs[f"state_{i}"].shape[1] for i in range(count)]

    def refresh(self) -> None:
        """Its weights never change."""

    def decide(self, inputs: Mapping[str, np.ndarray], deterministic: bool) -> Arrays:
        feed = {name: inputs[name] for name in self._inputs}
        if self.spec.pointed and (name := self.spec.pointed.mask):  # An idle lane may have none.
            feed[name] = feed[name] | (np.arange(feed[name].shape[1]) == 0)
        if not deterministic:
            feed["seed"] = self.rng.integers(2**31, size=(len(inputs[MASK]), 2), dtype=np.int32)
        signature = self._model.signatures["serving_default" if deterministic else "sample"]
        try:
            outputs = signature(**{name: tf.constant(values) for name, values in feed.items()})
        except tf.errors.InvalidArgumentError as error:
            if "expert_id_in_range" not in error.message:
                raise
            raise EnvError("The environment gave an expert id that is out of range.") from None
        return {name: tensor.numpy() for name, tensor in outputs.items()}


@dataclasses.dataclass
class ScriptedActor:
    """Asks the `strategy` for each row that needs a decision. Without one, all choices are even."""

    spec: Spec
    rng: np.random.Generator
    strategy: Strategy | None
    state_sizes: tuple[int, ...] = ()

    def refresh(self) -> None:
        """It has no weights."""

    def decide(self, inputs: Mapping[str, np.ndarray], deterministic: bool) -> Arrays:
        spec, layout, masks = self.spec, self.spec.actions, inputs[MASK]
        if self.strategy is None:
            masks = spec.within_items(inputs, masks)
            scores = self.rng.random(spec.legal(masks).shape) if spec.mask_parents else None
            return layout.arbitrary(spec.legal(masks, scores), self.rng)
        actions = layout.arbitrary(spec.legal(masks))
        for row in np.flatnonzero(inputs[WANTED]):
            mask = masks[row].copy() if spec.mask_size else None
            action = self.strategy(self._observation(inputs, row), mask, self.rng)
            for name, value in self._checked(action, masks[row]).items():
                actions[name][row] = value
        return actions

    def _observation(self, inputs: Mapping[str, np.ndarray], row: np.integer) -> Any:
        """As the environment gave it. Of stacked frames, that is the newest."""
        spec = self.spec
        names = {leaf.path: leaf.name for leaf in spec.observation_leaves}

        def take(path: tuple[str | int, ...], space: spaces.Space) -> Any:
            if path == (MASK,):
                return inputs[MASK][row].astype(np.int8)
            if path not in names:
                return None
            value = inputs[names[path]][row]
            return (value[-1] if spec.frame_stack > 1 else value).copy()

        return map_leaves(spec.observation_space, take)

    def _checked(self, action: object, mask: np.ndarray) -> Arrays:
        layout = self.spec.actions
        problem = f"The opponent {label(self.strategy)} played {brief(action)}"
        try:
            parts = {x.name: conform(x.pick(action), x.shape, x.space.dtype) for x in layout.leaves}
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"{problem}, which does not fit {brief(layout.space)}: {error}."
            ) from None
        chosen = [x.ravel() for name, x in parts.items() if layout.places[name][0] == "discrete"]
        if chosen and not self.spec.allows(mask[None], np.hstack(chosen)[None] - layout.starts)[0]:
            raise UsageError(f"{problem}, which is not a legal action there.")
        return parts
