"""Lends lanes to a scene's agents, whose episodes begin and end whenever they like."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.episodes import Episode
from tfppo.envs.time_step import TimeStep
from tfppo.envs.unity.scene import Action, Report, Scene

#: The critic's input that shows an agent's group.
GROUP = "group"


@dataclasses.dataclass(frozen=True)
class AgentEpisode(Episode):
    #: How many began before it, since the scenes were reset.
    number: int = 0


@dataclasses.dataclass(eq=False)
class Member:
    """An agent during one episode. `shared` is its group's reward so far, as far as it was paid."""

    slot: AgentSlot
    report: Report
    number: int
    shared: float
    reward: float = 0.0
    length: int = 0


class Roster:
    """What probing the first build found: the behaviours, and how a critic is shown a group."""

    def __init__(self, scene: Scene) -> None:
        self.behaviors = {name: scene.behaviors[name] for name in scene.possible_agents}
        self.grouped, self._mates = sorted(scene.grouped), scene.group_size - 1
        shapes = (self.behaviors[name].shapes for name in self.grouped)
        self._width = max((sum(x[0] for x in each if len(x) == 1) for each in shapes), default=0)

    def label(self, name: str) -> str:
        """What logs call a behaviour's agents. The team is named only if there are several."""
        stem = name.partition("?")[0]
        return name if sum(x.partition("?")[0] == stem for x in self.behaviors) > 1 else stem

    def view(self, alive: bool, mates: list[Report]) -> np.ndarray:
        """A flag, and then each mate's behaviour, one-hot, with what its vector sensors saw."""
        rows = np.zeros((self._mates, len(self.grouped) + self._width), np.float32)
        for row, mate in zip(rows, (x for x in mates if x.behavior in self.grouped), strict=False):
            kind = [name == mate.behavior for name in self.grouped]
            values = np.concatenate([kind, *(x for x in mate.seen if x.ndim == 1)])
            row[: len(values)] = values
        return np.append(np.float32(alive), rows)


class Lanes:
    """Those of one build. An agent is trained on its own reward plus its group's.

    One that dies before its group stays on as a *ghost*, with inactive rows, so that the group's
    later reward reaches its decisions. A ghost is truncated if a living agent needs its lane.
    """

    def __init__(
        self, scene: Scene, index: int, steps: Mapping[str, TimeStep], roster: Roster, limit: int
    ) -> None:
        self.scene, self._index, self._roster, self._limit = scene, index, roster, limit
        self._slots: dict[str, list[AgentSlot]] = {name: [] for name in roster.behaviors}
        names = {roster.label(name): name for name in roster.behaviors}
        for step in steps.values():
            for lane, label in enumerate(step.spec.agents, index * len(step.spec.agents)):
                self._slots[names[label]].append(AgentSlot(step, lane))

    def reset(self, numbers: Iterator[int]) -> None:
        self._numbers, self._free = numbers, {k: x[::-1] for k, x in self._slots.items()}
        self.living: dict[tuple[str, int], Member] = {}
        self._ghosts: list[Member] = []
        self._asking: list[Member] = []
        #: By id: each group's living members, and its reward so far.
        self._groups: dict[int, list[Member]] = {}
        self._shared: dict[int, float] = {}
        self.scene.send(None)

    def send(self) -> None:
        self.scene.send([_action(member) for member in self._asking])

    def receive(self) -> list[Episode]:
        """Plays on until somebody asks for a decision, and returns the episodes that ended."""
        episodes: list[Episode] = []
        while True:
            reports = self.scene.receive()
            episodes += self._settle(reports)
            self._ask([report for report in reports if not report.done])
            if self._asking:
                return episodes
            self.send()

    def _settle(self, reports: list[Report]) -> list[Episode]:
        """Pays for earlier decisions. A second report under one id is from its next episode."""
        latest = {(x.behavior, x.id): x for x in reversed(reports)}
        ending = {}
        for key, member in self.living.items():
            if report := latest.get(key):
                self._pay(member, report)
                if report.done or member.length >= self._limit:
                    ending[key] = member
        for ghost in self._ghosts:
            total = self._shared[ghost.report.group]
            ghost.slot.step.reward[ghost.slot.lane] += total - ghost.shared
            ghost.shared = total
        cut = [x for x in ending.values() if x.report.timed_out or not x.report.done]
        for key, member in ending.items():
            del self.living[key]
            if member in cut:
                self._close(member, terminated=False)
            elif member.report.group and member.slot.spec.outlives:
                self._ghosts.append(member)
            else:
                self._close(member, terminated=True)
        going_on = {member.report.group for member in self.living.values()}
        for ghost in [x for x in self._ghosts if x.report.group not in going_on]:
            self._close(ghost, all(x.report.group != ghost.report.group for x in cut))
        self._shared = {group: x for group, x in self._shared.items() if group in going_on}
        return [self._episode(member) for member in ending.values()]

    def _pay(self, member: Member, report: Report) -> None:
        if report.group != member.report.group:
            member.shared = self._shared.get(report.group, 0.0)
        member.report, reward = report, report.reward + report.group_reward
        member.slot.step.reward[member.slot.lane] += reward
        member.reward += reward
        self._shared[report.group] = member.shared = member.shared + report.group_reward

    def _episode(self, member: Member) -> Episode:
        own = {self._roster.label(member.report.behavior): member.reward}
        return AgentEpisode(self._index, member.reward, member.length, own, number=member.number)

    def _close(self, member: Member, terminated: bool) -> None:
        slot, step = member.slot, member.slot.step
        step.ended[slot.lane], step.terminated[slot.lane] = True, terminated
        if not terminated:
            self._show(member, step.final, alive=member not in self._ghosts)
        if member in self._ghosts:
            self._ghosts.remove(member)
        self._free[member.report.behavior].append(slot)

    def _ask(self, reports: list[Report]) -> None:
        self._asking = [self.living.get((x.behavior, x.id)) or self._admit(x) for x in reports]
        self._groups = {}
        for member in self.living.values():
            self._groups.setdefault(member.report.group, []).append(member)
        for member in self._asking:
            step, lane = member.slot.step, member.slot.lane
            self._show(member, step.inputs, alive=True)
            step.mask[lane] = member.report.legal
            step.acting[lane] = step.active[lane] = True
            member.length += 1
        for ghost in self._ghosts:  # It keeps the pace of its group's eldest.
            if self._groups[ghost.report.group][0] in self._asking:
                step, lane = ghost.slot.step, ghost.slot.lane
                self._show(ghost, step.inputs, alive=False)
                step.mask[lane] = step.acting[lane] = True

    def _admit(self, report: Report) -> Member:
        name = report.behavior
        if self.scene.behaviors[name] != self._roster.behaviors.get(name):
            raise self.scene.line.error(
                f"has a behaviour, {name}, that was not there when the scene was probed. Raise "
                "probe_steps in `env_kwargs`, or start the scene with such an agent."
            )
        if not self._free[name]:
            if not (ghosts := [x for x in self._ghosts if x.report.behavior == name]):
                raise self.scene.line.error(
                    f"has more agents of {name} than the {len(self._slots[name])} that there is "
                    "room for. Give the most that it can have as max_agents in `env_kwargs`."
                )
            self._close(ghosts[0], terminated=False)
        slot, shared = self._free[name].pop(), self._shared.setdefault(report.group, 0.0)
        slot.step.first[slot.lane] = True
        member = self.living[name, report.id] = Member(slot, report, next(self._numbers), shared)
        return member

    def _show(self, member: Member, arrays: Mapping[str, np.ndarray], alive: bool) -> None:
        slot, seen, group = member.slot, member.report.seen, member.report.group
        if alive:
            slot.write_leaves(arrays, slot.spec.observation_leaves, seen if seen[1:] else seen[0])
        else:
            slot.blank(arrays)
        for leaf in slot.spec.info_leaves:
            mates = [x.report for x in self._groups.get(group or -1, ()) if x is not member]
            arrays[leaf.name][slot.lane] = self._roster.view(alive, mates)


def _action(member: Member) -> Action:
    continuous, discrete = list[Any](), list[Any]()
    for array in member.slot.step.action.values():
        (continuous if array.dtype.kind == "f" else discrete).extend(
            array[member.slot.lane].tolist()
        )
    return member.report.behavior, continuous, discrete
