"""The arrays through which environments and a policy talk."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from tfppo.envs.items import FIRST_ROOM, Rooms, resized, room_for, sized
from tfppo.envs.spec import Spec
from tfppo.errors import EnvError

#: Per lane and step. The first three close or add to the lane's previous decision; the others
#: describe its next: `acting` asks for a row now, and `active` says that the agent is alive.
SIGNALS = np.dtype(
    [("reward", "f4")]
    + [(name, "?") for name in ("terminated", "ended", "acting", "active", "first")],
    align=True,
)


class CopyError(EnvError):
    """One copy gave something wrong. The `VecEnv` knows at which step, and adds that."""

    def __init__(self, env: int, problem: str, fix: str = "") -> None:
        super().__init__(env, problem, fix)
        self.env, self._problem, self._fix = env, problem, fix

    def __str__(self) -> str:
        return self.message("")

    def message(self, when: str) -> str:
        return f"{self._problem} {when}".rstrip(", ") + f".{self._fix}"


class TimeStep:
    """The present of every lane of one policy. Lane `env * len(agents) + i` is agent `i` there."""

    def __init__(self, spec: Spec, num_env: int) -> None:
        self.spec = spec
        self.lanes = lanes = num_env * len(spec.agents)
        self.signals = np.zeros((lanes,), SIGNALS)
        self.reward, self.terminated, self.ended, self.acting, self.active, self.first = (
            self.signals[name] for name in SIGNALS.names or ()
        )
        #: Replaced by other rooms whenever the arrays of a set are replaced by wider ones.
        self.rooms = spec.first_rooms
        #: Items that wait for `pad`, by whether they are final, their input and their lane. They
        #: fit in no array of a fixed size, so a worker process sends them with its answer.
        self.ragged: dict[tuple[bool, str, int], np.ndarray] = {}
        single = sized(dataclasses.replace(spec, frame_stack=1).layout, self.rooms)
        #: What the next decision is based on, and what a truncated episode ended with.
        self.inputs, self.final = (
            {name: np.zeros((lanes, *shape), dtype) for name, (shape, dtype) in single.items()}
            for _ in range(2)
        )
        self.mask = np.zeros((lanes, spec.mask_size), bool)
        self.extras = {key: np.zeros((lanes, *shape), dtype) for key, shape, dtype in spec.extras}
        #: Written by the policy, as the environment takes it.
        self.action = {
            leaf.name: np.zeros((lanes, *leaf.shape), leaf.space.dtype)
            for leaf in spec.actions.leaves
        }
        for arrays in (self.inputs, self.final):
            for name in arrays.keys() & {"agent_id", "critic_agent_id"}:
                arrays[name][:] = np.arange(lanes) % len(spec.agents)

    def pad(self) -> None:
        """Moves the `ragged` items into the arrays. Sets of a constant size get no padding."""
        counts = dict(self.rooms)
        for (_, name, _), items in self.ragged.items():
            counts[name] = max(counts[name], len(items))
        if counts != self.rooms:
            fits = {k for k, room in self.rooms.items() if room in (FIRST_ROOM, counts[k])}
            self.resize({k: n if k in fits else room_for(n) for k, n in counts.items()})
        for (is_final, name, lane), items in self.ragged.items():
            row = (self.final if is_final else self.inputs)[name][lane]
            row[: len(items)], row[len(items) :] = items, 0
        self.ragged.clear()

    def resize(self, rooms: Rooms) -> None:
        for arrays in (self.inputs, self.final):
            arrays |= {k: resized(arrays[k], n) for k, n in rooms.items() if n != self.rooms[k]}
        self.rooms = dict(rooms)

    def write_actions(
        self, actions: Mapping[str, np.ndarray], lanes: np.ndarray | None = None
    ) -> None:
        for name, array in self.action.items():
            if lanes is None:
                array[...] = actions[name]
            else:
                array[lanes] = actions[name][lanes]

    def error(self, lane: int | np.integer, problem: str, fix: str = "") -> CopyError:
        """The error for a lane, with its copy and agent as the subject of the `problem`."""
        env, agent = divmod(int(lane), len(self.spec.agents))
        name = self.spec.agents[agent]
        subject = f"Environment {env}" + (f", agent {name}," if name else "")
        return CopyError(env, f"{subject} {problem}", fix)
