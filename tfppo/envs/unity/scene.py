"""One running scene: what its agents report, their actions, and its side channels."""

import collections
import dataclasses
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from tfppo.envs.unity import messages, sensors
from tfppo.envs.unity.connection import Connection, find_build
from tfppo.envs.unity.messages import Proto
from tfppo.errors import UsageError, brief

_EDITOR_PORT = 5004
#: Agents that first show up after this many steps are taken to come and go.
_SETTLING_STEPS = 20

#: A behaviour's name, and one agent's continuous and discrete actions.
Action = tuple[str, list[float], list[int]]


@dataclasses.dataclass(frozen=True)
class Behavior:
    """What the agents of one behaviour in one team see and do."""

    shapes: tuple[tuple[int, ...], ...]
    sensors: tuple[Space, ...]
    controls: int
    branches: tuple[int, ...]

    @property
    def observation_space(self) -> Space:
        return spaces.Tuple(self.sensors) if len(self.sensors) != 1 else self.sensors[0]

    @property
    def action_space(self) -> Space:
        parts: dict[str, Space] = {}
        if self.controls:
            parts["continuous"] = spaces.Box(-1, 1, (self.controls,))
        if self.branches:
            parts["discrete"] = spaces.MultiDiscrete(list(self.branches))
        return spaces.Dict(parts) if len(parts) != 1 else parts.popitem()[1]


class Report(NamedTuple):
    """An agent asks for a decision, or has ended. Its rewards are those since its last report."""

    behavior: str
    id: int
    seen: list[np.ndarray]
    legal: np.ndarray
    reward: float
    done: bool
    timed_out: bool
    group: int
    group_reward: float


class Scene:
    """The build at `path`, or the editor. Its arguments are the `env_kwargs` of docs/unity.md."""

    def __init__(
        self,
        path: str,
        /,
        *,
        time_scale: float = 20,
        no_graphics: bool = False,
        width: int = 84,
        height: int = 84,
        base_port: int = 0,
        num_areas: int = 1,
        parameters: Mapping[str, float] | None = None,
        probe_steps: int = 300,
        max_agents: int = 0,
    ) -> None:
        counts = {"width": width, "height": height, "base_port": base_port, "num_areas": num_areas}
        for name, value in (
            counts | {"probe_steps": probe_steps, "max_agents": max_agents}
        ).items():
            if type(value) is not int or not 0 <= value < 2**16:
                raise UsageError(f"{name} in `env_kwargs` must be a whole number below 65,536.")
        if not isinstance(no_graphics, bool):
            raise UsageError("no_graphics in `env_kwargs` must be true or false.")
        flags = ["-nographics", "-batchmode"] * no_graphics
        self.command = None if path == "editor" else [str(find_build(path)), *flags]
        self._base_port = base_port or (0 if self.command else _EDITOR_PORT)
        self._probe_steps, self._max_agents, self._areas = probe_steps, max_agents, num_areas
        self.unwrapped = self
        self._line: Connection | None = None
        #: By name, such as `Striker?team=1`, as they appear.
        self.behaviors: dict[str, Behavior] = {}
        self._actions: dict[str, Proto] = {}
        #: The game's statistics that nobody has taken yet: names, values and how to summarise them.
        self.statistics: list[tuple[str, float, int]] = []
        #: What `probe` finds: a behaviour's name for each lane that it needs, how many agents
        #: decide in a step, the size of the largest group, and the behaviours that are in groups.
        self.possible_agents: list[str] = []
        self.deciding, self.group_size, self.grouped = 0.0, 0, set[str]()
        self.parameters: dict[str, float] = {}
        # The screen, the quality and the time scale; no limit on frames, and 60 to a second.
        self._outbox = messages.pack(messages.ENGINE, 0, width, height)
        self._outbox += messages.pack(messages.ENGINE, 1, 5)
        self.set("time_scale", time_scale)
        self._outbox += messages.pack(messages.ENGINE, 3, -1) + messages.pack(
            messages.ENGINE, 4, 60
        )
        self.set("parameters", {} if parameters is None else parameters)

    def observation_space(self, name: str) -> Space:
        return self.behaviors[name].observation_space

    def action_space(self, name: str) -> Space:
        return self.behaviors[name].action_space

    def set(self, name: str, value: Any) -> None:
        """Sends the `time_scale`, some `parameters` or one of them, with the next message."""
        if name == "parameters":
            if not isinstance(value, Mapping):
                raise UsageError(f"A Unity scene's parameters are a dict, not {brief(value)}.")
            for key, number in value.items():
                self._set_parameter(key, number)
        elif name != "time_scale":
            self._set_parameter(name, value)
        elif isinstance(value, numbers.Real) and 0 < float(value) <= 100:
            self.time_scale = float(value)
            self._outbox += messages.pack(messages.ENGINE, 2, self.time_scale)
        else:
            raise UsageError(f"Unity's time_scale is above 0 and at most 100, not {value!r}.")

    def _set_parameter(self, name: str, value: Any) -> None:
        is_number = isinstance(value, numbers.Real) and math.fabs(value) < 3e38
        if not (is_number and isinstance(name, str) and name.isascii()):
            problem = f"{name}: {brief(repr(value))}"
            raise UsageError(f"A Unity parameter is a number with an ASCII name, not {problem}.")
        self.parameters = self.parameters | {name: float(value)}
        self._outbox += messages.pack(messages.PARAMETERS, name, 0, float(value))

    @property
    def line(self) -> Connection:
        assert self._line is not None
        return self._line

    def launch(self, timeout: float, port_offset: int) -> None:
        port = self._base_port and self._base_port + port_offset
        self._line = Connection(self.command, port, timeout)

    def greet(self, seed: int) -> None:
        hello = self.line.receive(lambda output: output.hello)
        if hello.version.partition(".")[0] != messages.VERSION.partition(".")[0]:
            raise self.line.error(
                f"speaks version {brief(hello.version) or '0'} of the protocol, and tfppo "
                f"{messages.VERSION}. Build it with an ML-Agents package of the same major version."
            )
        versions = {"version": messages.VERSION, "package": "1.1.0"}
        about = {"seed": seed, "abilities": messages.ABILITIES, "areas": self._areas}
        self.line.send(welcome=versions | about)
        self.line.receive(lambda output: None)  # It asks for its first orders.

    def send(self, actions: Iterable[Action] | None) -> None:
        """The actions of the agents that have asked, in their order. None resets the scene."""
        lists = collections.defaultdict(list)
        for name, continuous, discrete in actions or ():
            both = {"continuous": continuous, "discrete": discrete}
            lists[name].append(both | {"joined": continuous + discrete})
        orders = {
            "behaviors": [{"name": name, "value": {"actions": x}} for name, x in lists.items()],
            "command": messages.RESET if actions is None else messages.STEP,
            "side_channel": self._outbox,
        }
        self._outbox = b""
        self.line.send(orders=orders)

    def receive(self) -> list[Report]:
        """The endings and then the requests, each with the behaviours taking turns."""
        return self.line.receive(self._read)

    def _read(self, output: Proto) -> list[Report]:
        self._actions |= {each.name: each.actions for each in output.hello.behaviors}
        payloads = messages.unpack(output.step.side_channel, messages.STATISTICS)
        self.statistics += map(messages.read_statistic, payloads)
        ranked = [
            (not agent.done, rank, self._report(each.name, agent))
            for each in output.step.behaviors
            for rank, agent in enumerate(each.value.agents)
        ]
        return [report for *_, report in sorted(ranked, key=lambda entry: entry[:2])]

    def _report(self, name: str, agent: Proto) -> Report:
        shapes = tuple(map(sensors.shape_of, agent.sensors))
        if name not in self._actions:
            raise ValueError(f"it has not said what actions {name} has")
        if name not in self.behaviors:
            own, sizes = tuple(map(sensors.space_of, agent.sensors)), self._actions[name]
            self.behaviors[name] = Behavior(shapes, own, sizes.controls, tuple(sizes.branches))
        behavior = self.behaviors[name]
        if shapes != behavior.shapes:
            raise ValueError(f"the sensors of {name} are {shapes}, but were {behavior.shapes}")
        legal = np.logical_not(agent.forbidden[:] or [False] * sum(behavior.branches))
        if len(legal) != sum(behavior.branches) or min(behavior.branches, default=1) < 1:
            raise ValueError(f"{name} has the branches {behavior.branches}, and {len(legal)} masks")
        seen = list(map(sensors.read, agent.sensors))
        ending, group = (agent.done, agent.timed_out), (agent.group, agent.group_reward)
        return Report(name, agent.id, seen, legal, agent.reward, *ending, *group)

    def probe(self, rng: np.random.Generator) -> None:
        """Plays at random to count the agents, since a scene does not say how many it can have."""
        live: dict[tuple[str, int], int] = {}
        most, met, newcomers = collections.Counter[str](), set[tuple[str, int]](), set[str]()
        actions: list[Action] | None = None
        for step in range(self._probe_steps + 1):
            self.send(actions)
            actions = []
            for report in self.receive():
                key = report.behavior, report.id
                live.pop(key, None)
                if not report.done:
                    live[key] = report.group
                    actions.append(self._at_random(report, rng))
            if step > _SETTLING_STEPS:
                newcomers |= {name for name, _ in live.keys() - met}
            met |= live.keys()
            most |= collections.Counter(name for name, _ in live)
            sizes = collections.Counter(filter(None, live.values()))
            self.group_size = max([self.group_size, *sizes.values()])
            self.grouped |= {name for (name, _), group in live.items() if sizes[group] > 1}
            self.deciding += len(actions) / (self._probe_steps + 1)
        if not most:
            raise self.line.error("has no agent that asks for a decision.")
        for name, count in sorted(most.items()):
            spare = (count + 4) * (name in newcomers) + count * (name in self.grouped)
            self.possible_agents += [name] * max(count + spare, self._max_agents)

    def _at_random(self, report: Report, rng: np.random.Generator) -> Action:
        behavior = self.behaviors[report.behavior]
        scores = report.legal + rng.random(len(report.legal))
        heads = np.split(scores, np.cumsum(behavior.branches, dtype=int))[:-1]
        controls = rng.uniform(-1, 1, behavior.controls).tolist()
        return report.behavior, controls, [int(head.argmax()) for head in heads]

    def close(self) -> None:
        if self._line:
            line, self._line = self._line, None
            line.close()
