"""The one description of what a policy reads and decides."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from tfppo.envs import spaces as nest
from tfppo.envs.actions import ActionLayout
from tfppo.envs.items import FIRST_ROOM, Items, Rooms, find_sets, sized
from tfppo.envs.masks import Parents, Tables
from tfppo.envs.spaces import MASK
from tfppo.errors import UsageError, brief
from tfppo.resources import Layout

_SPACES = ("observation_space", "action_space", "info_space", "critic_space")
#: The most entries in the one-hot form of one input, and vectors in its embedding.
MAX_CATEGORIES = 2**20


@dataclasses.dataclass(frozen=True)
class Spec:
    """The spaces of the agents that share a policy, and all else that shapes its inputs."""

    observation_space: Space
    action_space: Space
    #: Names of the agents in one environment. A Gymnasium environment has one, with no name.
    agents: tuple[str, ...] = ("",)
    #: Where the action mask is: `observation`, `info`, `method`, or None.
    mask_source: str | None = None
    mask_size: int = 0
    #: The entries of `info` that the network reads.
    info_space: Space | None = None
    #: What the critic reads of the whole game: its `state`, or everybody's `observations`.
    critic_space: Space | None = None
    agent_id: bool = False
    frame_stack: int = 1
    #: Entries of each step's `info` that go into the buffer: key, shape and dtype.
    extras: tuple[tuple[str, tuple[int, ...], str], ...] = ()
    #: What has a value head beside the reward: each `objective/<i>`, then each `constraint/<key>`.
    streams: tuple[str, ...] = ()
    #: Whether an agent may have rows while it is dead.
    outlives: bool = False
    #: The critic reads `critic_space` beside the actor's inputs, and not in their place.
    critic_sees_actor: bool = False
    #: The inputs that only the critic reads, and those that no preprocessor touches.
    critic_keys: tuple[str, ...] = ()
    raw_keys: tuple[str, ...] = ()
    #: The parts of the environment's observation that `observation_space` leaves empty.
    dropped_keys: tuple[str, ...] = ()
    #: Settings took inputs from the actor, so a lone remaining leaf is called `observation`.
    trimmed: bool = False
    #: The wrappers that an export's caller must apply, innermost first.
    wrappers: tuple[str, ...] = ()
    #: In a Unity scene, the shape of each sensor as the game has it.
    sensors: tuple[tuple[int, ...], ...] = ()
    #: The input whose items the first discrete head chooses among.
    point_at: str | None = None
    mask_parents: Parents = ()

    @cached_property
    def actions(self) -> ActionLayout:
        return ActionLayout(self.action_space)

    @cached_property
    def mask_index(self) -> np.ndarray:
        return self.actions.mask_index(self.mask_size)

    @cached_property
    def tables(self) -> Tables | None:
        """How to read flat masks and logits, if a head points or depends on another."""
        if not (self.mask_parents or self.point_at):
            return None
        return Tables(self.actions, self.mask_parents, self.mask_size, bool(self.point_at))

    def allows(self, mask: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """[rows]: whether each flat mask allows its row of `choices` [rows, heads], from 0."""
        chosen = choices[..., None] == np.arange(self.actions.width)
        return np.all(np.any(self.legal(mask, chosen) & chosen, -1), -1)

    def legal(self, mask: np.ndarray, scores: np.ndarray | None = None) -> np.ndarray:
        """[rows, heads, width]: the choices that flat masks allow, in any combination.

        A head that others depend on is left one: its first, or the best by `scores` of that shape.
        """
        rows, size = mask.shape
        if self.tables and size:
            return self.tables.narrowed(mask, scores)
        padded = np.zeros((rows, size + 2), bool)
        padded[:, :-2], padded[:, -2] = mask, True
        index = self.mask_index if size == self.mask_size else self.actions.mask_index(size)
        return padded[:, index]

    def within_items(self, inputs: Mapping[str, np.ndarray], mask: np.ndarray) -> np.ndarray:
        """Flat masks that also forbid pointing beyond the last item."""
        if self.pointed is None or (tables := self.tables) is None:
            return mask
        rows, room = inputs[self.pointed.inputs[0]].shape[:2]
        free = np.ones((rows, tables.size(tables.masked, room)), bool)
        mask = tables.resized(mask, room) if mask.size else free
        mask[:, :room] &= np.arange(room) < self.pointed.counts(inputs)[:, None]
        return mask

    @cached_property
    def observation_leaves(self) -> list[nest.Leaf]:
        leaves = nest.leaves(self.observation_space, "observation", without=MASK)
        shown = [leaf for leaf in leaves if not self._is_privileged(leaf)]
        if self.trimmed and len(shown) == 1:
            lone = dataclasses.replace(shown[0], name="observation")
            return [lone if leaf is shown[0] else leaf for leaf in leaves]
        return leaves

    @cached_property
    def actor_leaves(self) -> list[nest.Leaf]:
        """The leaves of the observation that the actor reads."""
        return [leaf for leaf in self.observation_leaves if not self._is_privileged(leaf)]

    @cached_property
    def actor_info_leaves(self) -> list[nest.Leaf]:
        return [leaf for leaf in self.info_leaves if not self._is_privileged(leaf)]

    def _is_privileged(self, leaf: nest.Leaf) -> bool:
        # The name of a lone leaf must not pass for a Dict's key `observation`.
        renamed = leaf.path[:1] not in ((), ("observation",))
        keys = leaf.keys - {"observation"} if renamed else leaf.keys
        return not keys.isdisjoint(self.critic_keys)

    @cached_property
    def info_leaves(self) -> list[nest.Leaf]:
        return [] if self.info_space is None else nest.leaves(self.info_space, "info")

    @cached_property
    def critic_leaves(self) -> list[nest.Leaf]:
        return [] if self.critic_space is None else nest.leaves(self.critic_space, "critic")

    @property
    def leaves(self) -> list[nest.Leaf]:
        return self.observation_leaves + self.info_leaves + self.critic_leaves

    @property
    def keys(self) -> set[str]:
        """Every name by which a setting may mean an input."""
        return {key for leaf in self.leaves for key in leaf.keys}

    @cached_property
    def raw_inputs(self) -> set[str]:
        own = {x.name for x in self.leaves if isinstance(x.space, nest.Present | nest.Links)}
        return own | {leaf.name for leaf in self.leaves if not leaf.keys.isdisjoint(self.raw_keys)}

    @cached_property
    def sets(self) -> dict[str, Items]:
        """By name: each Sequence, a Graph's nodes and its edges, and a Box that is pointed at."""
        pointed = self.pointed
        return find_sets(self.leaves) | ({pointed.name: pointed} if pointed else {})

    @cached_property
    def set_of(self) -> dict[str, Items]:
        """By the name of each input that has an entry per item."""
        return {name: items for items in self.sets.values() for name in items.inputs}

    @cached_property
    def pointed(self) -> Items | None:
        """The set that `point_at` names. Of a Graph, that is the nodes."""
        if self.point_at is None:
            return None
        sets = [x for x in find_sets(self.actor_leaves).values() if not x.links]
        meant = [x for x in self.actor_leaves if self.point_at in x.keys | {"observation"}]
        found = [x for x in sets if any(leaf.name == x.mask for leaf in meant)]
        tables = (x for x in meant if isinstance(x.space, spaces.Box) and x.shape and not x.among)
        found = found or [Items(leaf.name, (leaf.name,)) for leaf in tables]
        if len(found) != 1:
            keys = dict.fromkeys(str(x.path[0]) for x in self.actor_leaves if x.path)
            raise UsageError(
                f"`point_at={self.point_at!r}` must name one Sequence, Graph or Box that the actor "
                f"reads. The observation has {brief(', '.join(keys)) or 'the name observation'}."
            )
        return found[0]

    @cached_property
    def first_rooms(self) -> Rooms:
        """The room of each input of a set, until more is needed. A Box has its own."""
        leaves = (leaf for leaf in self.leaves if leaf.name in self.set_of)
        return {leaf.name: FIRST_ROOM if leaf.among else leaf.shape[0] for leaf in leaves}

    def width(self, rooms: Rooms) -> int:
        """The last axis of the logits. A head that points has one for each place in the room."""
        if self.pointed is None:
            return self.actions.width
        return int(max([rooms[self.pointed.inputs[0]], *self.actions.counts[1:]]))

    @cached_property
    def actor_inputs(self) -> dict[str, nest.LeafSpace]:
        """The space of each of the actor's input tensors, by name. In a set, of one item."""
        identity = "agent_id" if self.agent_id else None
        return self._inputs(self.actor_leaves, self.actor_info_leaves, identity)

    @cached_property
    def critic_inputs(self) -> dict[str, nest.LeafSpace]:
        if self.critic_space is None or self.critic_sees_actor:
            seen, identity = self.observation_leaves, "agent_id" if self.agent_id else None
        else:
            seen = [leaf for leaf in self.observation_leaves if self._is_privileged(leaf)]
            identity = "critic_agent_id"
        return self._inputs(seen + self.critic_leaves, self.info_leaves, identity)

    @cached_property
    def shared_inputs(self) -> set[str]:
        """Those that are the same for all agents in a copy, and so are kept once.

        Stacked frames are not, as each agent's are of its own turns.
        """
        return {x.name for x in self.critic_leaves if self.frame_stack == 1 and not x.among}

    @cached_property
    def inputs(self) -> dict[str, nest.LeafSpace]:
        return self.actor_inputs | self.critic_inputs

    @cached_property
    def layout(self) -> Layout:
        """The shape and dtype of one row of each input, wherever it is stored, fed or served."""
        return {
            name: ((None,) * (name in self.set_of) + nest.shape_of(space), nest.stored_dtype(space))
            for name, space in self.inputs.items()
        }

    def _inputs(
        self, seen: list[nest.Leaf], info: list[nest.Leaf], identity: str | None
    ) -> dict[str, nest.LeafSpace]:
        stack = self.frame_stack
        inputs = {leaf.name: leaf.space for leaf in seen}
        for leaf in (x for x in seen if x.name in self.set_of and not x.among):
            box = cast("spaces.Box", leaf.space)
            low, high = np.array(box.low.min(0)), np.array(box.high.max(0))
            inputs[leaf.name] = spaces.Box(low, high, low.shape, box.dtype.type)
        if stack > 1:
            inputs = {k: cast("nest.LeafSpace", batch_space(x, stack)) for k, x in inputs.items()}
        inputs |= {leaf.name: leaf.space for leaf in info}
        return inputs | ({identity: spaces.Discrete(len(self.agents))} if identity else {})

    def examples(
        self, rows: int, rng: np.random.Generator, rooms: Rooms | None = None
    ) -> dict[str, np.ndarray]:
        """Random inputs in their spaces. A Box's are small, as its bounds often mean none."""
        examples, layout = {}, sized(self.layout, rooms or self.first_rooms)
        values: np.ndarray
        for name, space in self.inputs.items():
            shape = (rows, *layout[name][0])
            if isinstance(space, spaces.Box):
                is_float = nest.stored_dtype(space).kind == "f"
                values = rng.normal(size=shape) if is_float else rng.integers(256, size=shape)
                values = np.clip(values, space.low.astype(float), space.high.astype(float))
            else:
                counts, starts = nest.categories(space)
                flat = (np.prod(shape) // len(counts), len(counts))
                values = rng.integers(starts, starts + counts, flat).reshape(shape)
            examples[name] = values.astype(nest.stored_dtype(space))
        real: dict[str | None, np.ndarray] = {}
        for items in (x for x in self.sets.values() if x.mask):
            room = examples[items.inputs[-1]].shape[1]
            real[items.name] = count = rng.integers(1, room + 1, (rows, 1))
            examples[items.inputs[-1]] = np.arange(room) < count
            if items.links:
                examples[items.links] %= real[items.nodes][..., None].astype(np.int32)
        return examples

    def require_within_limits(self) -> None:
        if self.sets and self.frame_stack > 1:
            raise UsageError(
                f"`frame_stack` cannot stack {min(self.sets)}, whose items come and go. Give the "
                "policy a memory instead, with `memory_cell='lstm'`."
            )
        for leaf in self.leaves:
            size = nest.vocabulary(leaf.space) if nest.is_large(leaf.space) else 0
            if size > MAX_CATEGORIES and leaf.name not in self.raw_inputs:
                raise UsageError(
                    f"{leaf.name} has {size:,} categories, beyond the limit of {MAX_CATEGORIES:,}. "
                    "Name it in `raw_inputs`, for a network of your own."
                )

    def refuse_sets(self, user: str) -> None:
        for items in (x for x in self.sets.values() if x.mask):
            raise UsageError(f"{user} cannot take a Sequence or a Graph, as {items.name} is.")

    def locate(self, key: int | str) -> tuple[str, int]:
        """The input that holds an observation's element, and its flat index (newest frame)."""
        leaves = [leaf for leaf in self.actor_leaves if leaf.name not in self.set_of]
        sizes = {leaf.name: int(np.prod(leaf.shape)) for leaf in leaves}
        paths = {"/".join(map(str, leaf.path)): leaf.name for leaf in leaves}
        total = sum(sizes.values())
        if isinstance(key, str) and sizes.get(paths.get(key, "")) == 1:
            return paths[key], self.frame_stack - 1
        if isinstance(key, int) and -total <= key < total:
            index = key % total
            for name, size in sizes.items():
                if index < size:
                    return name, (self.frame_stack - 1) * size + index
                index -= size
        keys = "".join(f", or {path}" for path, name in paths.items() if path and sizes[name] == 1)
        raise UsageError(
            f"`expert_key={key!r}` is not one element of the observation. "
            f"Give an index below {total}{brief(keys) if keys else ''}."
        )

    def to_json(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {k: nest.to_json(fields[k]) for k in _SPACES if fields[k] is not None}

    @classmethod
    def from_json(cls, about: dict[str, Any]) -> "Spec":
        about = about | {key: nest.from_json(about[key]) for key in _SPACES if about[key]}
        extras = tuple((key, tuple(shape), dtype) for key, shape, dtype in about["extras"])
        about = {key: tuple(x) if isinstance(x, list) else x for key, x in about.items()}
        about["extras"] = extras
        about |= {k: tuple(map(tuple, about.get(k, ()))) for k in ("mask_parents", "sensors")}
        return cls(**about)

    def difference(
        self, other: "Spec", *, actor_only: bool = False, any_size: bool = False
    ) -> str | None:
        """Why a policy made for `other` does not fit here, or None if it does.

        A set may have any count. With `any_size`, so may every axis and every head.
        """

        def form(space: nest.LeafSpace) -> object:
            """Bounds may differ, since a policy keeps those that it was made for."""
            if isinstance(space, spaces.Box | spaces.MultiBinary):
                size = len(space.shape) if any_size else space.shape
                return isinstance(space, spaces.Box), size, nest.stored_dtype(space)
            return nest.to_json(space)

        def decisions(actions: ActionLayout) -> object:
            counts = actions.counts[:0] if any_size else actions.counts[bool(self.pointed) :]
            leaves = [(x.path, type(x.space), x.shape, x.space.dtype) for x in actions.leaves]
            return leaves, *(
                x.tolist() for x in (counts, actions.starts, actions.low, actions.high)
            )

        def inputs(spec: Spec) -> dict[str, nest.LeafSpace]:
            return spec.actor_inputs if actor_only else spec.inputs

        ours, theirs = inputs(self), inputs(other)
        for name in sorted(ours.keys() | theirs.keys()):
            if name not in ours or name not in theirs:
                has, lacks = (brief(", ".join(each)) for each in (theirs, ours))
                return f"its observation space has the inputs {has}, not {lacks}"
            is_set = name in self.set_of
            if form(ours[name]) != form(theirs[name]) or is_set != (name in other.set_of):
                where = "" if name == "observation" else f" for {name}"
                has, lacks = brief(theirs[name]), brief(ours[name])
                return f"its observation space{where} is {has}, not {lacks}"
        if decisions(self.actions) != decisions(other.actions):
            return (
                f"its action space is {brief(other.action_space)}, not {brief(self.action_space)}"
            )
        if self.mask_parents != other.mask_parents:
            has, lacks = (str(x.mask_parents or "none") for x in (other, self))
            return f"the earlier choices that its heads depend on are {has}, not {lacks}"
        if self.tables and other.tables and self.mask_size and other.mask_size:
            same = list(self.tables.masked) == list(other.tables.masked)
        else:
            both = self.mask_size and other.mask_size
            same = self.mask_size == other.mask_size or bool(any_size and both)
        if not same:
            return f"its action mask has {other.mask_size} entries, not {self.mask_size}"
        return None
