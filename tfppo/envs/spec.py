"""What one policy reads and decides."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from tfppo.envs import spaces as nest
from tfppo.envs.actions import ActionLayout
from tfppo.envs.spaces import MASK
from tfppo.errors import UsageError

_SPACES = ("observation_space", "action_space", "info_space", "critic_space")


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
    #: What a centralised critic reads of the whole game.
    critic_space: Space | None = None
    agent_id: bool = False
    frame_stack: int = 1
    #: Entries of each step's `info` that go into the buffer: key, shape and dtype.
    extras: tuple[tuple[str, tuple[int, ...], str], ...] = ()
    #: Whether an agent may have rows while it is dead.
    outlives: bool = False

    @cached_property
    def actions(self) -> ActionLayout:
        return ActionLayout(self.action_space)

    @cached_property
    def mask_index(self) -> np.ndarray:
        return self.actions.mask_index(self.mask_size)

    def legal(self, mask: np.ndarray) -> np.ndarray:
        """[rows, heads, width]: which logits a batch of flat masks allows."""
        rows, size = mask.shape
        padded = np.zeros((rows, size + 2), bool)
        padded[:, :-2], padded[:, -2] = mask, True
        index = self.mask_index if size == self.mask_size else self.actions.mask_index(size)
        return padded[:, index]

    @cached_property
    def observation_leaves(self) -> list[nest.Leaf]:
        return nest.leaves(self.observation_space, "observation", without=MASK)

    @cached_property
    def info_leaves(self) -> list[nest.Leaf]:
        return [] if self.info_space is None else nest.leaves(self.info_space, "info")

    @cached_property
    def critic_leaves(self) -> list[nest.Leaf]:
        return [] if self.critic_space is None else nest.leaves(self.critic_space, "critic")

    @cached_property
    def actor_inputs(self) -> dict[str, Any]:
        """The space of each of the actor's input tensors, by name."""
        return self._inputs(self.observation_leaves, "agent_id" if self.agent_id else None)

    @cached_property
    def critic_inputs(self) -> dict[str, Any]:
        if self.critic_space is None:
            return self.actor_inputs
        return self._inputs(self.critic_leaves, "critic_agent_id")

    @cached_property
    def inputs(self) -> dict[str, Any]:
        return self.actor_inputs | self.critic_inputs

    def _inputs(self, seen: list[nest.Leaf], identity: str | None) -> dict[str, Any]:
        stack = self.frame_stack
        inputs = {x.name: batch_space(x.space, stack) if stack > 1 else x.space for x in seen}
        inputs |= {leaf.name: leaf.space for leaf in self.info_leaves}
        return inputs | ({identity: spaces.Discrete(len(self.agents))} if identity else {})

    def locate(self, key: int | str) -> tuple[str, int]:
        """The input that holds an observation's element, and its flat index (newest frame)."""
        sizes = {leaf.name: int(np.prod(leaf.space.shape)) for leaf in self.observation_leaves}
        paths = {"/".join(map(str, leaf.path)): leaf.name for leaf in self.observation_leaves}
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
            f"--expert_key={key} is not one element of the observation. "
            f"Give an index below {total}{keys}."
        )

    def to_json(self) -> dict[str, Any]:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return fields | {k: nest.to_json(fields[k]) for k in _SPACES if fields[k] is not None}

    @classmethod
    def from_json(cls, about: dict[str, Any]) -> "Spec":
        about = about | {key: nest.from_json(about[key]) for key in _SPACES if about[key]}
        extras = tuple((key, tuple(shape), dtype) for key, shape, dtype in about["extras"])
        about.update(agents=tuple(about["agents"]), extras=extras)
        return cls(**about)

    def difference(self, other: "Spec", *, actor_only: bool = False) -> str | None:
        """Why a policy made for `other` does not fit here, or None if it does."""

        def form(space: Any) -> Any:
            """Observations may have other bounds, since they do not change the network."""
            if isinstance(space, spaces.Box):
                return space.shape, nest.stored_dtype(space)
            return nest.to_json(space)

        def inputs(spec: Spec) -> dict[str, Any]:
            return spec.actor_inputs if actor_only else spec.inputs

        def listed(inputs: dict[str, Any]) -> Any:
            return inputs["observation"] if list(inputs) == ["observation"] else inputs

        ours, theirs = inputs(self), inputs(other)
        if {k: form(v) for k, v in ours.items()} != {k: form(v) for k, v in theirs.items()}:
            return f"its observation space is {listed(theirs)}, not {listed(ours)}"
        if nest.to_json(self.action_space) != nest.to_json(other.action_space):
            return f"its action space is {other.action_space}, not {self.action_space}"
        if self.mask_size != other.mask_size:
            return f"its action mask has {other.mask_size} entries, not {self.mask_size}"
        return None
