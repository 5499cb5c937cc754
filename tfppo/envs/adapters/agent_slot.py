"""Between one agent's own structures and its lane of a frame's arrays."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfppo.envs.actions import flatten_mask
from tfppo.envs.spaces import assemble
from tfppo.envs.spec import MASK
from tfppo.envs.time_step import TimeStep
from tfppo.errors import EnvError


class AgentSlot:
    """One lane of a frame, read and written in the environment's own structures."""

    def __init__(self, frame: TimeStep, lane: int) -> None:
        self.frame, self.lane, self.spec = frame, lane, frame.spec
        space, arrays = self.spec.action_space, list(frame.action.values())
        #: Returns the agent's action.
        self.action: Callable[[], Any]
        if isinstance(space, spaces.Discrete):
            self.action = functools.partial(arrays[0].__getitem__, lane)
        elif len(arrays) == 1 and space.shape is not None:
            self.action = arrays[0][lane, ...].copy
        else:
            self.action = self._nested_action
        spec, leaf = self.spec, self.spec.observation_leaves[0]
        simple = not (leaf.path or spec.mask_source or spec.info_leaves)
        #: The array for the observation, where that is all there is to show.
        self._only = frame.inputs[leaf.name] if simple else None

    def _nested_action(self) -> Any:
        pairs = zip(self.spec.actions.leaves, self.frame.action.values(), strict=True)
        parts = (
            array[self.lane if isinstance(leaf.space, spaces.Discrete) else (self.lane, ...)].copy()
            for leaf, array in pairs
        )
        return assemble(self.spec.action_space, parts.__next__)

    def show(self, observation: Any, info: Mapping[str, Any], method: Any = None) -> None:
        """Writes what the agent's next decision is based on. `method` gives its mask."""
        if self._only is not None and not info:
            try:
                self._only[self.lane] = observation
                return
            except (TypeError, ValueError, OverflowError):
                pass  # Explained below.
        self.write(self.frame.inputs, observation, info)
        if source := self.spec.mask_source:
            holder = observation if source == "observation" else info
            self._allow(method() if source == "method" else holder.get(MASK))
        elif info and info.get(MASK) is not None:
            raise EnvError(
                f"{self.frame.describe(self.lane)} has an action_mask in the info of a step, but "
                "had none in that of reset(). Give one there too."
            )

    def _allow(self, mask: Any) -> None:
        """Without a mask, everything is legal."""
        flat = (
            np.ones(self.spec.mask_size)
            if mask is None
            else flatten_mask(mask, self.spec.action_space)
        )
        if flat.size != self.spec.mask_size:
            raise EnvError(
                f"{self.frame.describe(self.lane)} gave an action mask of {flat.size} entries "
                f"in its {self.spec.mask_source}, not {self.spec.mask_size}."
            )
        self.frame.mask[self.lane] = flat

    def write(self, arrays: dict[str, np.ndarray], observation: Any, info: Any) -> None:
        """Copies an observation into the frame's `inputs` or `final`."""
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
                fix = f" Declare them as in --extra_keys={key}:2x3:float32."
                raise self._misfit(f"info[{key!r}]", error, fix) from None

    def logged(self, info: Mapping[str, Any], keys: Iterable[str]) -> dict[str, float]:
        """Those of the `keys` that `info` has."""
        present = (key for key in keys if info.get(key) is not None)
        return {key: self.number(info[key], f"info[{key!r}]") for key in present}

    def number(self, value: Any, name: str) -> float:
        try:
            return float(np.asarray(value).item())
        except (TypeError, ValueError):
            who = self.frame.describe(self.lane)
            raise EnvError(f"{who} gave {value!r} as its {name}, not a number.") from None

    def _misfit(self, name: str, error: Exception, fix: str = "") -> EnvError:
        who = self.frame.describe(self.lane)
        return EnvError(f"{who} gave no {name} of the declared shape and type: {error!r}.{fix}")
