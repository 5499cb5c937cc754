"""Checks named arrays against a policy's spaces, and turns them into rows of its buffer."""

import dataclasses
import re
import warnings
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from tfppo.envs.checks import conform, outside, value_range
from tfppo.envs.spaces import MASK, Leaf, LeafSpace, shape_of, stored_dtype
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError, brief
from tfppo.evaluation.recording import array_name
from tfppo.imitation.sources import Arrays

_MASKS = ("action_masks", MASK, f"observations/{MASK}", f"infos/{MASK}")
_ENDINGS = ("terminations", "truncations", "dones")


@dataclasses.dataclass(frozen=True)
class Demonstrations:
    """Episodes one after another. Every array is [steps, ...]."""

    spec: Spec
    #: By the buffer's keys. Observations are single frames, and a critic's own may be absent.
    keys: Arrays
    first: np.ndarray
    #: None if they are not known, or if it is not known where episodes end.
    rewards: np.ndarray | None
    #: False at the end of an episode that is known to have been cut short.
    terminated: np.ndarray

    @classmethod
    def of(cls, arrays: Arrays, spec: Spec) -> "Demonstrations":
        reader = _Reader(arrays)
        keys = _actions(reader, spec) | _observations(reader, spec)
        if spec.mask_size:
            keys[MASK] = _masks(reader, spec, keys)
        endings = [reader.flags(name) for name in _ENDINGS if name in reader]
        ended = np.any(endings, axis=0) if endings else np.zeros(reader.steps, bool)
        first = reader.flags("episode_starts") if "episode_starts" in reader else np.roll(ended, 1)
        first[0] = True
        rewards = None
        if "rewards" in reader and (endings or "episode_starts" in reader):
            rewards = reader.read("rewards", spaces.Box(-np.inf, np.inf, ()))
        terminated = np.ones_like(first)
        if "terminations" in reader:
            terminated = reader.flags("terminations")
        elif "truncations" in reader:
            terminated = ~reader.flags("truncations")
        return cls(spec, keys, first, rewards, terminated)

    @property
    def episodes(self) -> list[np.ndarray]:
        """The numbers of each one's rows."""
        return np.split(np.arange(len(self.first)), np.flatnonzero(self.first)[1:])

    @property
    def missing(self) -> set[str]:
        """The critic's inputs that were not recorded."""
        return {name for name in self.spec.inputs if f"observation/{name}" not in self.keys}

    def take(self, rows: np.ndarray) -> Arrays:
        """The keys for an array of row numbers, with any frames stacked."""
        taken = {key: values[rows] for key, values in self.keys.items()}
        if (stack := self.spec.frame_stack) > 1:
            starts = np.flatnonzero(self.first)
            start = starts[np.searchsorted(starts, rows, "right") - 1]
            frames = np.maximum(rows[..., None] + np.arange(1 - stack, 1), start[..., None])
            for leaf in self.spec.observation_leaves + self.spec.critic_leaves:
                if (key := f"observation/{leaf.name}") in taken:
                    taken[key] = self.keys[key][frames]
        return taken


class _Reader:
    """Finds arrays whether their paths are joined by `/`, `.` or `_`, and checks them."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = {_plain(name): (name, values) for name, values in arrays.items()}
        #: The length of the first array that was read, which all others must have.
        self.steps = 0

    def __contains__(self, name: str) -> bool:
        return _plain(name) in self._arrays

    def name_of(self, leaf: Leaf, root: str) -> str:
        """A lone leaf of a Dict may be called by its path too."""
        by_path = "/".join(map(str, (root, *leaf.path)))
        return by_path if by_path in self else array_name(leaf, root)

    def flags(self, name: str) -> np.ndarray:
        return self.read(name, spaces.Discrete(2)) > 0

    def read(self, name: str, space: LeafSpace) -> np.ndarray:
        shape = shape_of(space)
        expected = f"[{', '.join(map(str, (self.steps or 'steps', *shape)))}]"
        if name not in self:
            has = brief(", ".join(name for name, _ in self._arrays.values()), 300) or "nothing"
            raise UsageError(f"The demonstrations need {name}, of {expected}. They have {has}.")
        name, values = self._arrays[_plain(name)]
        steps = self.steps or (len(values) if values.ndim else 0)
        single = [(steps,), (steps, 1)] if np.prod(shape) == 1 else []
        if not steps or values.shape not in [(steps, *shape), *single]:
            raise UsageError(
                f"The demonstrations' {name} has the shape {list(values.shape)}. Expected "
                f"{expected}, for {brief(space, 80)}."
            )
        self.steps, dtype = steps, stored_dtype(space)
        try:
            values = values.reshape(steps, *shape)
            values = np.asarray(conform(values, values.shape, dtype)).astype(dtype, copy=False)
        except (TypeError, ValueError) as error:
            problem = f"The demonstrations' {name} does not fit {brief(space, 80)}: {brief(error)}."
            raise UsageError(problem) from None
        if isinstance(space, spaces.Box):
            wrong = ~np.isfinite(values).reshape(steps, -1).all(axis=1)
        else:
            wrong = outside(values, *value_range(space))
        for row in np.flatnonzero(wrong):
            problem = f"Row {row} of the demonstrations' {name} is {brief(values[row], 60)}"
            raise UsageError(f"{problem}, which is outside {brief(space, 80)}.")
        return values


def _actions(reader: _Reader, spec: Spec) -> Arrays:
    layout = spec.actions
    columns: dict[str, list[np.ndarray]] = {}
    for leaf in layout.leaves:
        values = reader.read(reader.name_of(leaf, "actions"), leaf.space)
        columns.setdefault(layout.places[leaf.name][0], []).append(values.reshape(len(values), -1))
    keys = {}
    if layout.heads:
        keys["action/discrete"] = np.hstack(columns["discrete"], dtype=np.int64) - layout.starts
    if layout.size:
        controls = np.hstack(columns["continuous"], dtype=np.float32)
        keys["action/continuous"] = clipped = controls.clip(layout.low, layout.high)
        if share := (~np.isclose(controls, clipped, atol=1e-4)).mean():
            problem = f"{share:.1%} of the demonstrations' actions lie beyond {brief(layout.space)}"
            warnings.warn(f"{problem}, and are clipped.", stacklevel=2)
    return keys


def _observations(reader: _Reader, spec: Spec) -> Arrays:
    wanted = [(leaf, "observations") for leaf in spec.observation_leaves]
    wanted += [(leaf, "infos") for leaf in spec.info_leaves]
    keys = {}
    for leaf, root in wanted:
        if (name := reader.name_of(leaf, root)) in reader or leaf.name in spec.actor_inputs:
            keys[f"observation/{leaf.name}"] = reader.read(name, leaf.space)
    if spec.agent_id:
        keys["observation/agent_id"] = reader.read("agent_ids", spec.inputs["agent_id"])
    return keys


def _masks(reader: _Reader, spec: Spec, keys: Arrays) -> np.ndarray:
    """Where none were recorded, every action counts as having been legal."""
    names = [name for name in _MASKS if name in reader]
    if not names:
        return np.ones((reader.steps, spec.mask_size), bool)
    masks = reader.read(names[0], spaces.MultiBinary(spec.mask_size)) > 0
    allowed = np.take_along_axis(spec.legal(masks), keys["action/discrete"][..., None], axis=-1)
    for row in np.flatnonzero(~allowed.all(axis=(1, 2))):
        raise UsageError(f"Row {row} of the demonstrations has an action that {names[0]} forbids.")
    return masks


def _plain(name: str) -> str:
    return re.sub(r"[/.]", "_", name)
