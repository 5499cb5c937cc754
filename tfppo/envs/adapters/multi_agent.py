"""PettingZoo games, parallel and turn-based, as lanes that act when it is their turn."""

import functools
from collections.abc import Mapping
from typing import Any

from tfppo.envs.adapters import kinds
from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.adapters.base import EnvAdapter, EpisodeSettings, track
from tfppo.envs.adapters.kinds import Agent
from tfppo.envs.episodes import Episode
from tfppo.envs.time_step import TimeStep
from tfppo.errors import EnvError

#: Per agent, between two moves. More means that finished agents never leave.
_MOST_DEAD_STEPS = 10


class MultiAgentAdapter(EnvAdapter):
    """Who is playing, who is paid, and what the critic sees.

    An agent is *open* from its first decision until its trajectory ends. Under its own reward,
    that is when it leaves. Under a team reward it stays on as a *ghost*, with inactive rows, until
    the episode ends or it returns, so that later reward reaches its earlier decisions.
    """

    def __init__(
        self, env: kinds.Env, index: int, steps: Mapping[str, TimeStep], settings: EpisodeSettings
    ) -> None:
        super().__init__(env, index, settings)
        agents = {str(agent): agent for agent in env.possible_agents}
        self._slots: dict[Agent, AgentSlot] = {}
        self._lanes: list[tuple[TimeStep, slice]] = []
        for step in steps.values():
            start = index * len(step.spec.agents)
            self._lanes.append((step, slice(start, start + len(step.spec.agents))))
            for i, name in enumerate(step.spec.agents):
                self._slots[agents[name]] = AgentSlot(step, start + i)
        #: For each policy, a slot that writes what all of its lanes in this copy share.
        self._leaders = {slot.step: slot for slot in reversed(self._slots.values())}
        self._critic_leaves = step.spec.critic_leaves
        self._ledger = settings.ledger(self._slots)
        self._open: set[Agent] = set()
        self._ghosts: set[Agent] = set()
        self._returns: dict[Agent, float] = {}

    def _clear(self) -> None:
        for step, lanes in self._lanes:
            step.signals[lanes] = 0
        if self._ledger:
            self._ledger.clear()

    def _forget(self) -> None:
        self._open, self._ghosts, self._returns = set(), set(), {}

    def _require_agents(self) -> None:
        if not self.env.agents:
            raise EnvError(f"Environment {self.index}'s episode was over before the first move.")

    def _slot(self, agent: Agent) -> AgentSlot:
        if agent not in self._slots:
            raise EnvError(f"Environment {self.index}'s agent {agent} is not in possible_agents.")
        return self._slots[agent]

    def _ask(self, agent: Agent, observation: Any, info: Mapping[str, Any]) -> None:
        slot = self._slot(agent)
        method = self._mask_method and functools.partial(kinds.own_mask, self._mask_method, agent)
        slot.show(observation, info, method)
        slot.step.acting[slot.lane] = slot.step.active[slot.lane] = True
        if agent not in self._open:
            slot.step.first[slot.lane] = True
            self._open.add(agent)
            self._returns.setdefault(agent, 0.0)
        self._ghosts.discard(agent)

    def _ask_ghosts(self) -> None:
        for agent in self._ghosts:
            slot = self._slots[agent]
            slot.blank(slot.step.inputs)
            slot.blank(slot.step.final)
            slot.step.mask[slot.lane] = slot.step.acting[slot.lane] = True

    def _pay(self, rewards: Mapping[Agent, float]) -> None:
        earned = {}
        for agent, reward in rewards.items():
            if self._ledger and agent in self._slots:
                reward = self._ledger.weigh(agent, reward, self._open)
            elif not isinstance(reward, float | int):
                reward = self._slot(agent).reward(reward)
            earned[agent] = reward
            if reward or agent in self._returns:
                self._returns[agent] = self._returns.get(agent, 0.0) + reward
        if self.settings.team_reward:
            earned = dict.fromkeys(self._open, sum(earned.values()) / len(self._slots))
        for agent in self._open.intersection(earned):
            slot = self._slots[agent]
            slot.step.reward[slot.lane] += earned[agent]

    def _read(self, infos: Mapping[Agent, Mapping[str, Any] | None], moved: list[Agent]) -> None:
        if self._ledger and moved:
            self._ledger.note_infos({agent: infos.get(agent) or {} for agent in moved}, self._open)
        if self.settings.extra_keys or self.settings.info_keys or self.settings.constraints:
            present = [
                (slot, infos.get(agent) or {})
                for agent, slot in self._slots.items()
                if agent in infos or agent in self._ghosts
            ]
            for slot, info in present:
                slot.write_extras(info)
            track(self._info, present)

    def _leave(
        self, agent: Agent, terminated: bool, observation: Any, info: Mapping[str, Any]
    ) -> None:
        if agent not in self._open:
            return
        slot = self._slots[agent]
        if terminated:
            slot.blank(slot.step.final)
        else:
            slot.write(slot.step.final, observation, info)
        if self.settings.team_reward:
            self._ghosts.add(agent)
        else:
            self._close(agent, terminated)

    def _close(self, agent: Agent, terminated: bool) -> None:
        slot = self._slots[agent]
        slot.step.ended[slot.lane], slot.step.terminated[slot.lane] = True, terminated
        self._open.remove(agent)

    def _end(self, truncated: bool) -> Episode:
        for agent in list(self._open):
            self._close(agent, terminated=not (truncated and agent in self._ghosts))
        returns = {str(agent): float(total) for agent, total in self._returns.items()}
        return self._finish(sum(returns.values()) / len(returns), returns)

    def _inform_critic(self, target: str, observations: Mapping[Agent, Any] | None) -> None:
        """Writes the whole game into the `inputs` or `final` of all lanes. The absent are zeros."""
        if not self._critic_leaves:
            return
        if self._critic_leaves[0].path[0] == "state":
            whole: dict[str, Any] = {"state": self.env.state()}
        else:
            if observations is None:
                alive = (a for a in self.env.agents if not self.env.terminations[a])
                observations = {agent: self.env.observe(agent) for agent in alive}
            whole = {"observations": [observations.get(a) for a in self.env.possible_agents]}
        seen = whole.get("observations")
        absent = [x for x in self._critic_leaves if seen is not None and seen[x.path[1]] is None]
        present = (
            [x for x in self._critic_leaves if x not in absent] if absent else self._critic_leaves
        )
        for step, lanes in self._lanes:
            arrays = getattr(step, target)
            self._leaders[step].write_leaves(arrays, present, whole, lanes)
            for leaf in absent:
                arrays[leaf.name][lanes] = 0


class ParallelAdapter(MultiAgentAdapter):
    """All live agents act at once."""

    def _begin(self, seed: int | None) -> None:
        self._forget()
        observations, infos = kinds.reset(self.env, seed)
        self._require_agents()
        self._ask_all(observations, infos, list(self.env.agents))

    def _ask_all(
        self,
        observations: Mapping[Agent, Any],
        infos: Mapping[Agent, Mapping[str, Any]],
        live: list[Agent],
    ) -> None:
        self._live = live
        for agent in live:
            self._ask(agent, observations.get(agent), infos.get(agent) or {})
        self._ask_ghosts()
        self._inform_critic("inputs", {agent: observations.get(agent) for agent in live})

    def step(self) -> Episode | None:
        actions = {agent: self._slots[agent].action() for agent in self._live}
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        infos = kinds.checked_info(infos, "step")
        self._length += 1
        if self._length >= self._time_limit:
            truncations = dict.fromkeys([*actions, *self.env.agents], True)
        self._clear()
        self._pay(rewards)
        self._read(infos, self._live)
        live = [a for a in self.env.agents if not (terminations.get(a) or truncations.get(a))]
        truncated = False
        for agent in actions.keys() - live:
            terminated = bool(terminations.get(agent) or not truncations.get(agent))
            self._leave(agent, terminated, observations.get(agent), infos.get(agent) or {})
            truncated |= not terminated
        if truncated:
            alive = {a: seen for a, seen in observations.items() if not terminations.get(a)}
            self._inform_critic("final", alive)
        if not live:
            return self._end(truncated)
        self._ask_all(observations, infos, live)
        return None


class TurnBasedAdapter(MultiAgentAdapter):
    """One agent moves at a time, in any order. A step is one move."""

    def _begin(self, seed: int | None) -> None:
        self._forget()
        self.env.reset(seed=seed)
        self._advance()
        self._require_agents()

    @functools.cached_property
    def _pays_each_move(self) -> bool:
        """Otherwise an agent collects what it is owed when its turn comes."""
        return bool(self.settings.team_reward or self.settings.duration_key)

    def step(self) -> Episode | None:
        moved = [self._mover]
        if self._ledger and getattr(self.env, "metadata", {}).get("is_parallelizable"):
            # Such a game, and its infos, move on only with the last move of a round.
            moved = list(self.env.agents) if self._mover == self.env.agents[-1] else []
        self.env.step(self._slots[self._mover].action())
        self._length += 1
        self._clear()
        if self._pays_each_move:
            self._pay(self.env.rewards)
        self._read(self.env.infos, moved)
        if self._length >= self._time_limit:
            return self._cut_short()
        truncated = self._advance()
        return None if self.env.agents else self._end(truncated)

    def _cut_short(self) -> Episode:
        """Ends the episode at `max_episode_steps`, with what each agent is still owed."""
        env = self.env
        self._inform_critic("final", None)
        for agent in env.agents:
            if not self._pays_each_move:
                self._pay({agent: env._cumulative_rewards[agent]})
            terminated = bool(env.terminations[agent])
            seen = None if terminated else env.observe(agent)
            self._leave(agent, terminated, seen, env.infos[agent])
        return self._end(truncated=not all(env.terminations[agent] for agent in env.agents))

    def _advance(self) -> bool:
        """Sees off finished agents and asks the next to move. Says if any was truncated."""
        env, any_truncated, seen_off = self.env, False, 0
        while env.agents:
            agent = env.agent_selection
            _, reward, terminated, truncated, info = env.last(observe=False)
            if not self._pays_each_move:
                self._pay({agent: reward})
            if not (terminated or truncated):
                self._mover = agent
                self._ask(agent, env.observe(agent), info)
                if self._length % len(env.agents) == 0:  # Ghosts take one turn a round.
                    self._ask_ghosts()
                self._inform_critic("inputs", None)
                break
            if not (terminated or any_truncated):
                any_truncated = True
                self._inform_critic("final", None)
            self._leave(agent, bool(terminated), None if terminated else env.observe(agent), info)
            env.step(None)
            if (seen_off := seen_off + 1) > _MOST_DEAD_STEPS * len(self._slots):
                raise EnvError(
                    f"Environment {self.index}'s agent {agent} has finished, but step(None) does "
                    "not remove it. Begin step() with PettingZoo's _was_dead_step()."
                )
        return any_truncated
