"""Checks named arrays against a policy's spaces, and turns them into rows of its buffer."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping

import numpy as np
from gymnasium import spaces

from tfppo.envs.checks import conform, outside, value_range
from tfppo.envs.spaces import MASK, Leaf, LeafSpace, shape_of, stored_dtype
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError, brief
from tfppo.evaluation.recording import MARK, array_name
from tfppo.imitation.sources import Arrays

#: Our name for each array, and what other libraries call it.
_SYNONYMS = {
    "next_observations": ("next_observation", "next_obs", "next_states", "next_state"),
    "observations": ("observation", "obs", "states", "state"),
    "action_masks": (MASK, f"observations_{MASK}", f"obs_{MASK}"),
    "actions": ("action", "acts", "act"),
    "rewards": ("reward", "rews", "rew"),
    "terminations": ("termination", "terminated", "terminal", "terminals", "is_terminal"),
    "truncations": ("truncation", "truncated", "timeouts", "timeout"),
    "dones": ("done", "is_last"),
    "episode_starts": ("episode_start", "is_first"),
    "infos": ("info",),
    "agent_ids": ("agent_id",),
}
_OURS = {name: ours for ours, others in _SYNONYMS.items() for name in (ours, *others)}
#: Arrays that may go unread, with all that is nested in them.
_SPARE = ("next_observations", "infos", "action_masks", "agent_ids", "metadata", "episode_returns")
#: A value this many times a Box's width beyond it is in other units. One this large is no
#: measurement, and would overflow the normalisers.
_WIDTHS, _LARGEST = 3, 1e16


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
        spec.refuse_sets("Cloning")
        reader = _Reader(arrays)
        keys = _actions(reader, spec) | _observations(reader, spec)
        if spec.mask_size:
            keys[MASK] = _masks(reader, spec, keys)
        names = ("terminations", "truncations", "dones", "episode_starts")
        flags = {
            name: reader.read(name, spaces.Discrete(2)) > 0 for name in names if name in reader
        }
        first = np.arange(reader.steps) == 0
        for name, values in flags.items():
            first |= values if name == "episode_starts" else np.roll(values, 1)
        ended = flags.get("dones", np.ones_like(first))
        terminated = flags.get("terminations", ended & ~flags.get("truncations", np.False_))
        rewards = None
        if "rewards" in reader:
            rewards = reader.read("rewards", spaces.Box(-np.inf, np.inf, ()))
        reader.refuse_unread([*_SPARE, MARK, *(f"observations/{k}" for k in spec.dropped_keys)])
        return cls(spec, keys, first, rewards if flags else None, terminated)

    @property
    def episodes(self) -> list[np.ndarray]:
        """The numbers of each one's rows."""
        return np.split(np.arange(len(self.first)), np.flatnonzero(self.first)[1:])

    @property
    def missing(self) -> set[str]:
        """The critic's inputs that were not recorded."""
        return {name for name in self.spec.inputs if f"observation/{name}" not in self.keys}

    def running_returns(self, rewards: np.ndarray, gamma: float) -> np.ndarray:
        """Each row's discounted sum of the rewards so far, whose deviation normalises rewards."""
        return np.concatenate([_discounted(rewards[rows], gamma, 0.0) for rows in self.episodes])

    def targets(self, rewards: np.ndarray, gamma: float) -> np.ndarray:
        """Discounted returns. An episode that was cut short goes on with its latest mean reward."""
        results = []
        for rows in self.episodes:
            beyond = 0.0
            if gamma < 1 and not self.terminated[rows[-1]]:
                horizon = 1 / (1 - gamma)
                beyond = horizon * rewards[rows[-round(horizon) :]].mean()
            results.append(_discounted(rewards[rows[::-1]], gamma, beyond)[::-1])
        return np.concatenate(results)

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
    """Finds arrays by any of their usual names, and checks them."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = {_standard(name): (name, values) for name, values in arrays.items()}
        self._unread = list(arrays)
        #: The length of the first array that was read, which all others must have.
        self.steps = 0

    def __contains__(self, name: str) -> bool:
        return _standard(name) in self._arrays

    def name_of(self, leaf: Leaf, root: str) -> str:
        """A lone leaf of a Dict may be called by its path too."""
        by_path = "/".join(map(str, (root, *leaf.path)))
        return by_path if by_path in self else array_name(leaf, root)

    def refuse_unread(self, spare: Iterable[str]) -> None:
        """An array under an unknown name may be the one that says where episodes end."""
        prefixes = tuple(f"{_standard(name)}_" for name in spare)
        if unknown := [x for x in self._unread if not f"{_standard(x)}_".startswith(prefixes)]:
            raise UsageError(
                f"The demonstrations have arrays that are unknown, or given twice: "
                f"{brief(', '.join(unknown))}. Remove them, or rename them to one of "
                f"{', '.join(_SYNONYMS)}."
            )

    def read(self, name: str, space: LeafSpace) -> np.ndarray:
        shape = shape_of(space)
        expected = f"[{', '.join(map(str, (self.steps or 'steps', *shape)))}]"
        if name not in self:
            has = brief(", ".join(name for name, _ in self._arrays.values()), 300) or "nothing"
            raise UsageError(f"The demonstrations need {name}, of {expected}. They have {has}.")
        name, values = self._arrays[_standard(name)]
        self._unread = [other for other in self._unread if other != name]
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
            values = conform(values, values.shape, dtype)
        except (TypeError, ValueError) as error:
            problem = f"The demonstrations' {name} does not fit {brief(space, 80)}: {brief(error)}."
            raise UsageError(problem) from None
        if isinstance(space, spaces.Box):
            margin = _WIDTHS * np.maximum(space.high.astype(float) - space.low, 1e-3)
            largest = _LARGEST if dtype.kind == "f" else np.inf
            low, high = np.clip([space.low - margin, space.high + margin], -largest, largest)
        else:
            low, high = value_range(space)
        for row in np.flatnonzero(outside(values, low, high)):
            raise UsageError(
                f"Row {row} of the demonstrations' {name} is {brief(values[row], 60)}, which is "
                f"too large for {brief(space, 80)}, or outside it. Check its units, or clip it."
            )
        return values.astype(dtype, copy=False)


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
        keys["action/continuous"] = controls.clip(layout.low, layout.high)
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
    names = [name for name in ("action_masks", f"infos/{MASK}") if name in reader]
    if not names:
        return np.ones((reader.steps, spec.mask_size), bool)
    masks = reader.read(names[0], spaces.MultiBinary(spec.mask_size)) > 0
    for row in np.flatnonzero(~spec.allows(masks, keys["action/discrete"])):
        raise UsageError(f"Row {row} of the demonstrations has an action that {names[0]} forbids.")
    return masks


def _standard(name: str) -> str:
    """Our name for an array, with the parts of its path joined by `_`."""
    name = re.sub(r"[/.]", "_", name)
    for root in sorted(_OURS, key=len, reverse=True):
        if f"{name}_".startswith(f"{root}_"):
            return _OURS[root] + name.removeprefix(root)
    return name


def _discounted(rewards: Iterable[float], gamma: float, start: float) -> np.ndarray:
    sums = itertools.accumulate(rewards, lambda total, x: x + gamma * total, initial=start)
    return np.fromiter(sums, np.float32)[1:]
