"""The record of all that a run's next update depends on. It holds only JSON's types and arrays."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from tfppo.config import Config, stored
from tfppo.envs.spec import Spec
from tfppo.storage import migrate


class PolicyState(TypedDict):
    spec: dict[str, Any]
    #: By part of the policy, normalisers included.
    weights: dict[str, list[np.ndarray]]
    #: Which layers are trainable, or None if that is as the network was built.
    trainable: list[bool] | None


class CallbackState(TypedDict):
    name: str
    #: What `get_state` returned, encoded by `storage.plain`.
    state: Any


class WorkerState(TypedDict):
    """What differs between the workers of a cluster."""

    #: The episodes under way, the actors' random streams and memory, and the open rows.
    collector: dict[str, Any]
    #: By policy: the random stream that shuffles, and what `adaptive_kl` has made of the rate.
    minibatches: dict[str, Mapping[str, Any]]
    rate_factors: dict[str, float]
    #: By policy, under `constraints`.
    multipliers: dict[str, list[np.ndarray]]
    #: By policy: the recurrent state of its reference.
    references: dict[str, Any]
    callbacks: list[CallbackState]


class CountersState(TypedDict):
    """The attributes of `Counters` that outlast a call of `learn`."""

    timesteps: int
    updates: int
    episodes: int
    started: float
    elapsed: float
    spent: dict[str, float]
    schedule_start: int
    open_ended: bool
    warm: bool
    score: float | None
    recent: list[dict[str, float]]
    history: list[dict[str, float]]


class LogsState(TypedDict, total=False):
    """What a run directory held when one of its numbered checkpoints was written."""

    #: How far each log went.
    marks: dict[str, dict[str, int]]
    #: The logged row of best.ckpt.
    best: dict[str, float]
    #: How many exports there are once this update's is among them.
    exports: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainState:
    #: Every setting as the text of its flag, and the first values of what `configure` changed.
    settings: dict[str, str]
    initial_settings: dict[str, str]
    policies: dict[str, PolicyState]
    #: By policy: the members and the variables of each Keras optimiser.
    optimizers: dict[str, list[dict[str, Any]]]
    #: By rank.
    workers: list[WorkerState]
    counters: CountersState
    logs: LogsState = dataclasses.field(default_factory=LogsState)
    #: What all workers share of any `references`, `opponents` and unfinished `cloning`.
    parts: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def config(self) -> Config:
        return stored.completed(self.settings)

    @functools.cached_property
    def specs(self) -> dict[str, Spec]:
        return {name: Spec.from_json(policy["spec"]) for name, policy in self.policies.items()}

    @property
    def updates(self) -> int:
        return self.counters["updates"]

    def policies_only(self) -> "TrainState":
        """Only what it takes to make the policies again."""
        counters = self.counters | {"recent": [], "history": []}
        return dataclasses.replace(
            self, optimizers={}, workers=[], counters=counters, logs={}, parts={}
        )

    def to_data(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {"format": migrate.FORMAT, **fields}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "TrainState":
        """From any format so far. Raises an ordinary error for data of another form."""
        data = migrate.checkpoint(data)
        state = cls(**{field.name: data[field.name] for field in dataclasses.fields(cls)})
        texts = [*state.settings.values(), *state.initial_settings.values()]
        # Names become directories of an export.
        if not state.policies or not all(re.fullmatch(r"[\w-]+", name) for name in state.policies):
            raise ValueError("a policy's name is not valid")
        typed = isinstance(state.updates, int) and isinstance(state.workers, list) and state.specs
        if not (typed and all(isinstance(text, str) for text in texts)):
            raise TypeError("an entry has the wrong type")
        return state
