"""Reads what adds up beside the reward: objectives, costs and the time that steps take."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.adapters.kinds import Agent
from tfppo.envs.checks import conform
from tfppo.envs.episodes import info_entry
from tfppo.errors import did_you_mean
from tfppo.rollout import DURATION, STREAMS, SUMMED

Infos = Mapping[Agent, Mapping[str, Any]]


class Ledger:
    """One copy's entries: this step's in the lanes of its `slots`, and the sums of its episode.

    Only the agents that are `playing` have a row to add to. A `team` shares its entries, as it does
    its rewards. A Gymnasium environment's agent is called "".
    """

    def __init__(
        self,
        slots: Mapping[Agent, AgentSlot],
        weights: Sequence[float],
        costs: Collection[str],
        duration_key: str | None,
        team: bool,
    ) -> None:
        self._slots, self._weights, self._costs = slots, np.array(weights), costs
        self._duration_key, self._team = duration_key, team
        self._names = next(iter(slots.values())).spec.streams
        self._sums = {agent: np.zeros(len(self._names)) for agent in slots}

    def clear(self) -> None:
        """Before a step's entries."""
        for slot in self._slots.values():
            for key in slot.step.extras.keys() & SUMMED:
                slot.step.extras[key][slot.lane] = 0

    def note_step(self, reward: object, info: Mapping[str, Any]) -> float:
        """All of a lone agent's step. Returns its reward as a number."""
        self.clear()
        self.note_infos({"": info}, self._slots)
        return self.weigh("", reward, self._slots)

    def weigh(self, agent: Agent, reward: object, playing: Collection[Agent]) -> float:
        """Enters the objectives in a reward, and returns it as a number."""
        slot, count = self._slots[agent], len(self._weights)
        if not count or (isinstance(reward, int) and reward == 0):  # As PettingZoo clears them.
            return slot.reward(reward)
        try:
            vector = conform(reward, (count,), self._weights.dtype)
        except ValueError as error:
            problem = f"gave a reward that does not fit the {count} `reward_weights` ({error})"
            raise slot.step.error(slot.lane, problem) from None
        self._enter(agent, slice(count), vector, playing)
        return float(vector @ self._weights)

    def note_infos(self, infos: Infos, playing: Collection[Agent]) -> None:
        """Enters the costs of those who moved, where an absent one is 0, and the time it took."""
        for agent, info in infos.items() if self._costs else ():
            costs = [self._number(agent, info, key) or 0.0 for key in self._costs]
            self._enter(agent, slice(len(self._weights), None), np.array(costs), playing)
        if self._duration_key:
            duration = self._duration(infos, self._duration_key)
            for slot in map(self._slots.__getitem__, playing):
                slot.step.extras[DURATION][slot.lane] = duration

    def finish(self) -> dict[str, dict[str, float]]:
        """The episode's sums, by agent and stream. The next entry belongs to a new episode."""
        sums, self._sums = self._sums, {agent: np.zeros(len(self._names)) for agent in self._slots}
        return {str(k): dict(zip(self._names, x.tolist(), strict=True)) for k, x in sums.items()}

    def _enter(
        self, agent: Agent, streams: slice, amounts: np.ndarray, playing: Collection[Agent]
    ) -> None:
        self._sums[agent][streams] += amounts
        share = amounts / len(self._slots) if self._team else amounts
        for slot in (self._slots[each] for each in playing if self._team or each == agent):
            slot.step.extras[STREAMS][slot.lane, streams] += share

    def _duration(self, infos: Infos, key: str) -> float:
        """Agents that move at once share a clock, so the longest time that any gives counts."""
        given = [x for k, info in infos.items() if (x := self._number(k, info, key)) is not None]
        if given and min(given) >= 0:
            return max(given)
        agent, info = next(iter(infos.items()))
        problem = f"gave the negative duration {min(given):g}" if given else "gave no duration"
        fix = f" `duration_key` needs 0 or more in every step.{did_you_mean(key, {*info} - {key})}"
        slot = self._slots[agent]
        raise slot.step.error(slot.lane, f"{problem} in info[{key!r}]", fix)

    def _number(self, agent: Agent, info: Mapping[str, Any], key: str) -> float | None:
        if (entry := info_entry(info, key)) is None:
            return None
        slot = self._slots[agent]
        if not math.isfinite(number := slot.number(entry, f"info[{key!r}]")):
            raise slot.step.error(slot.lane, f"returned {number} in its info[{key!r}]")
        return number
