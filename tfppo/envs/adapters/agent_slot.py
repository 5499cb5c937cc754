"""Copies one agent's observations into its lane of a `TimeStep`, and its actions out."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tfppo.envs.checks import conform, conform_items
from tfppo.envs.episodes import info_entry
from tfppo.envs.masks import flatten_mask
from tfppo.envs.spaces import MASK, Leaf, assemble
from tfppo.envs.time_step import CopyError, TimeStep
from tfppo.errors import brief
from tfppo.rollout import SUMMED


class AgentSlot:
    """One lane, read and written in the environment's own structures."""

    def __init__(self, step: TimeStep, lane: int) -> None:
        self.step, self.lane, self.spec = step, lane, step.spec
        space, arrays = self.spec.action_space, list(step.action.values())
        #: Returns the agent's action.
        self.action: Callable[[], Any]
        if isinstance(space, spaces.Discrete):
            self.action = functools.partial(arrays[0].__getitem__, lane)
        elif len(arrays) == 1 and space.shape is not None:
            self.action = arrays[0][lane, ...].copy
        else:
            self.action = self._nested_action
        spec, leaf = self.spec, self.spec.observation_leaves[0]
        simple = not (leaf.path or leaf.among or spec.mask_source or spec.info_leaves)
        #: The array for the observation, and the shape that needs no closer look there, if any.
        self._only = step.inputs[leaf.name]
        self._plain_shape = leaf.space.shape if simple else None
        self._plain_dtype = leaf.space.dtype

    def _nested_action(self) -> Any:
        pairs = zip(self.spec.actions.leaves, self.step.action.values(), strict=True)
        parts = (
            array[self.lane if isinstance(leaf.space, spaces.Discrete) else (self.lane, ...)].copy()
            for leaf, array in pairs
        )
        return assemble(self.spec.action_space, parts)

    def show(
        self, observation: Any, info: Mapping[str, Any], method: Callable[[], Any] | None = None
    ) -> None:
        """Writes what the agent's next decision is based on. `method` gives its mask."""
        if (
            type(observation) is np.ndarray
            and observation.shape == self._plain_shape
            and observation.dtype is self._plain_dtype
        ):
            self._only[self.lane] = observation
        else:
            self.write(self.step.inputs, observation, info)
        if source := self.spec.mask_source:
            holder = observation if source == "observation" else info
            if source == "observation" and MASK not in observation:
                raise self._misfit("observation", KeyError(MASK))
            self._allow(method() if method and source == "method" else holder.get(MASK))
        elif info and info.get(MASK) is not None:
            problem = "has an action_mask in the info of a step, but had none in that of reset(),"
            raise self.step.error(self.lane, problem, " Give one there too.")

    def _allow(self, mask: object) -> None:
        """Without a mask, everything is legal."""
        spec, size = self.spec, self.spec.mask_size
        flat = np.ones(size) if mask is None else flatten_mask(mask, spec.action_space)
        if flat.size != size:
            expected = [size]
            if spec.tables and spec.pointed and spec.pointed.mask:  # Or one for each real item.
                count = len(self.step.ragged[False, spec.pointed.mask, self.lane])
                expected.append(spec.tables.size(spec.tables.masked, count))
            if flat.size not in expected or not spec.tables:
                problem = f"gave an action mask of {flat.size} entries in its {spec.mask_source}"
                sizes = " or ".join(map(str, expected))
                raise self.step.error(self.lane, f"{problem}, not {sizes},")
            flat = spec.tables.resized(flat[None] != 0, spec.actions.counts[0])[0]
        self.step.mask[self.lane] = flat

    def write(self, arrays: Mapping[str, np.ndarray], observation: object, info: object) -> None:
        """Copies an observation into the time step's `inputs` or `final`."""
        self.write_leaves(arrays, self.spec.observation_leaves, observation)
        self.write_leaves(arrays, self.spec.info_leaves, info)

    def write_leaves(
        self,
        arrays: Mapping[str, np.ndarray],
        leaves: Iterable[Leaf],
        nested: object,
        lanes: slice | None = None,
    ) -> None:
        """Copies some leaves of a nested value into this lane, or into all of the `lanes`."""
        for leaf in leaves:
            array = arrays[leaf.name]
            try:
                if leaf.among:
                    self._post(arrays, leaf, conform_items(leaf, leaf.pick(nested)), lanes)
                    continue
                value = conform(leaf.pick(nested), array.shape[1:], array.dtype)
            except (LookupError, TypeError, ValueError) as error:
                raise self._misfit(leaf.name, error) from None
            array[lanes or self.lane] = value

    def blank(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Writes the observation of an agent that is not there."""
        for leaf in self.spec.observation_leaves + self.spec.info_leaves:
            arrays[leaf.name][self.lane] = 0
            if leaf.among:
                self._post(arrays, leaf, np.zeros((0, *leaf.shape)), None)

    def _post(self, arrays: object, leaf: Leaf, items: np.ndarray, lanes: slice | None) -> None:
        for lane in range(lanes.start, lanes.stop) if lanes else [self.lane]:
            self.step.ragged[arrays is self.step.final, leaf.name, lane] = items

    def write_extras(self, info: Mapping[str, Any]) -> None:
        """Writes the `extra_keys` of a step's `info`. An absent one is 0."""
        for key, array in self.step.extras.items():
            if key in SUMMED:
                continue
            try:
                value = info_entry(info, key)
                shape, dtype = array.shape[1:], array.dtype
                array[self.lane] = 0 if value is None else conform(value, shape, dtype)
            except (TypeError, ValueError) as error:
                fix = f" Declare them as in `extra_keys='{key}:2x3:float32'`."
                raise self._misfit(f"info[{key!r}]", error, fix) from None

    def reward(self, value: object) -> float:
        if not (isinstance(value, (list, tuple, np.ndarray)) and np.size(value) > 1):
            return self.number(value, "reward")
        fix = (
            " If they are objectives, give `reward_weights`. If they are those of several agents, "
            "make the game a PettingZoo ParallelEnv."
        )
        raise self.step.error(self.lane, f"gave {np.size(value)} numbers as its reward", fix)

    def number(self, value: object, name: str) -> float:
        if isinstance(value, (int, np.integer, np.floating)):
            return float(value)
        try:
            return float(np.asarray(value).item())
        except (TypeError, ValueError):
            problem = f"gave {brief(repr(value), 60)} as its {name}, not a number,"
            raise self.step.error(self.lane, problem) from None

    def flag(self, value: object, name: str) -> bool:
        """`terminated` or `truncated`, which may come as anything that has one truth value."""
        if isinstance(value, str | Mapping) or getattr(value, "size", 1) != 1:
            problem = f"gave {brief(repr(value), 60)} as {name}, not True or False,"
            raise self.step.error(self.lane, problem)
        return bool(value)

    def _misfit(self, name: str, error: Exception, fix: str = "") -> CopyError:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else brief(error)
        problem = f"gave no {name} of the declared shape and type ({cause})"
        return self.step.error(self.lane, problem, fix)
