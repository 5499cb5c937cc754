"""The arrays through which environments and a policy talk."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfppo.envs.actions import flatten_mask
from tfppo.envs.spaces import assemble, stored_dtype
from tfppo.envs.spec import MASK, Spec
from tfppo.errors import EnvError

Allocate = Callable[[tuple[int, ...], Any], np.ndarray]

#: Per lane and step. The first three close or add to the lane's previous decision; the others
#: describe its next: `acting` asks for a row now, and `active` says that the agent is alive.
SIGNALS = np.dtype(
    [("reward", "f4")]
    + [(name, "?") for name in ("terminated", "ended", "acting", "active", "first")],
    align=True,
)


@dataclasses.dataclass(frozen=True)
class Episode:
    """A finished episode of one environment, with raw rewards."""

    env: int
    #: The return; with several agents, its mean over those that took part.
    reward: float
    length: int
    agent_rewards: dict[str, float] = dataclasses.field(default_factory=dict)
    info: dict[str, float] = dataclasses.field(default_factory=dict)


class Frame:
    """The present of every lane of one policy. Lane `env * len(agents) + i` is agent `i` there."""

    def __init__(self, spec: Spec, num_env: int, allocate: Allocate = np.zeros) -> None:
        self.spec = spec
        self.lanes = lanes = num_env * len(spec.agents)
        self.signals = allocate((lanes,), SIGNALS)
        self.reward, self.terminated, self.ended, self.acting, self.active, self.first = (
            self.signals[name] for name in SIGNALS.names or ()
        )
        single = dataclasses.replace(spec, frame_stack=1).inputs
        #: What the next decision is based on, and what a truncated episode ended with.
        self.inputs, self.final = (
            {k: allocate((lanes, *v.shape), stored_dtype(v)) for k, v in single.items()}
            for _ in range(2)
        )
        self.mask = allocate((lanes, spec.mask_size), bool)
        self.extras = {key: allocate((lanes, *shape), dtype) for key, shape, dtype in spec.extras}
        #: Written by the policy, as the environment takes it.
        self.action = spec.actions.allocate(lanes, allocate)
        for arrays in (self.inputs, self.final):
            for name in arrays.keys() & {"agent_id", "critic_agent_id"}:
                arrays[name][:] = np.arange(lanes) % len(spec.agents)

    def describe(self, lane: int) -> str:
        env, agent = divmod(int(lane), len(self.spec.agents))
        name = self.spec.agents[agent]
        return f"Environment {env}" + (f", agent {name}," if name else "")


class Seat:
    """One lane of a frame, read and written in the environment's own structures."""

    def __init__(self, frame: Frame, lane: int) -> None:
        self.frame, self.lane, self.spec = frame, lane, frame.spec
        space, arrays = self.spec.action_space, list(frame.action.values())
        #: Returns the agent's action.
        self.action: Callable[[], Any]
        if isinstance(space, spaces.Discrete):
            self.action = lambda: arrays[0].item(lane)
        elif len(arrays) == 1 and space.shape is not None:
            self.action = arrays[0][lane, ...].copy
        else:
            self.action = self._nested_action

    def _nested_action(self) -> Any:
        parts = (
            array[self.lane]
            if isinstance(leaf.space, spaces.Discrete)
            else array[self.lane, ...].copy()
            for leaf, array in zip(
                self.spec.actions.leaves, self.frame.action.values(), strict=True
            )
        )
        return assemble(self.spec.action_space, parts.__next__)

    def show(self, observation: Any, info: Mapping[str, Any], method: Any = None) -> None:
        """Writes what the agent's next decision is based on. `method` gives its mask."""
        self.write(self.frame.inputs, observation, info)
        if source := self.spec.mask_source:
            mask = (
                method()
                if source == "method"
                else (info if source == "info" else observation).get(MASK)
            )
            mask = flatten_mask(mask, self.spec.action_space)
            if mask.size != self.spec.mask_size:
                raise EnvError(
                    f"{self.frame.describe(self.lane)} gave an action mask of {mask.size} entries "
                    f"in its {source}, not {self.spec.mask_size}. Give one with every observation."
                )
            self.frame.mask[self.lane] = mask

    def write(
        self, arrays: dict[str, np.ndarray], observation: Any, info: Mapping[str, Any]
    ) -> None:
        for leaf in self.spec.observation_leaves:
            try:
                arrays[leaf.name][self.lane] = leaf.pick(observation) if leaf.path else observation
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                raise self._misfit(leaf.name, error) from None
        for leaf in self.spec.info_leaves:
            try:
                arrays[leaf.name][self.lane] = leaf.pick(info)
            except (LookupError, TypeError, ValueError) as error:
                raise self._misfit(leaf.name, error) from None

    def blank(self, arrays: dict[str, np.ndarray]) -> None:
        """Writes the observation of an agent that is not there."""
        for leaf in self.spec.observation_leaves + self.spec.info_leaves:
            arrays[leaf.name][self.lane] = 0

    def note(self, info: Mapping[str, Any]) -> None:
        """Writes the registered entries of a step's `info`. An absent one is 0."""
        for key, array in self.frame.extras.items():
            try:
                array[self.lane] = info.get(key, 0)
            except (TypeError, ValueError) as error:
                raise self._misfit(f"info[{key!r}]", error) from None

    def _misfit(self, name: str, error: Exception) -> EnvError:
        who = self.frame.describe(self.lane)
        return EnvError(f"{who} gave no {name} of the declared shape and type: {error!r}.")


class Stack:
    """A frame whose observations are the last few of another's, oldest first."""

    def __init__(self, single: Frame) -> None:
        spec = single.spec
        self._single, self.frame = single, copy.copy(single)
        self._names = [leaf.name for leaf in spec.observation_leaves + spec.critic_leaves]
        self.frame.inputs, self.frame.final = (
            arrays | {k: np.stack([arrays[k]] * spec.frame_stack, axis=1) for k in self._names}
            for arrays in (single.inputs, single.final)
        )

    def push(self, stepped: np.ndarray | bool) -> None:
        single = self._single
        ended, acting = single.ended & stepped, single.acting & stepped
        for name in self._names:
            stack, final = self.frame.inputs[name], self.frame.final[name]
            final[ended, :-1], final[ended, -1] = stack[ended, 1:], single.final[name][ended]
            stack[acting, :-1], stack[acting, -1] = stack[acting, 1:], single.inputs[name][acting]
            stack[acting & single.first] = single.inputs[name][acting & single.first, None]
