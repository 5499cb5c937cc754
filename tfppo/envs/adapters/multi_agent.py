"""PettingZoo games, parallel and turn-based, as lanes that act when it is their turn."""

import functools
from collections.abc import Mapping
from typing import Any

from tfppo.config import Config
from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.adapters.discovery import own_mask
from tfppo.envs.adapters.single_agent import EnvAdapter
from tfppo.envs.time_step import Episode, TimeStep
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
        self, env: Any, index: int, frames: Mapping[str, TimeStep], config: Config
    ) -> None:
        super().__init__(env, index, config)
        agents = {str(agent): agent for agent in env.possible_agents}
        self._seats: dict[Any, AgentSlot] = {}
        self._lanes: list[tuple[TimeStep, slice]] = []
        for frame in frames.values():
            start = index * len(frame.spec.agents)
            self._lanes.append((frame, slice(start, start + len(frame.spec.agents))))
            for i, name in enumerate(frame.spec.agents):
                self._seats[agents[name]] = AgentSlot(frame, start + i)
        self._critic_leaves = frame.spec.critic_leaves
        self._open: set[Any] = set()
        self._ghosts: set[Any] = set()
        self._returns: dict[Any, float] = {}

    def _clear(self) -> None:
        for frame, lanes in self._lanes:
            frame.signals[lanes] = 0

    def _forget(self) -> None:
        self._open, self._ghosts, self._returns = set(), set(), {}

    def _require_agents(self) -> None:
        if not self.env.agents:
            raise EnvError(f"Environment {self.index}'s episode was over before the first move.")

    def _seat(self, agent: Any) -> AgentSlot:
        if agent not in self._seats:
            raise EnvError(f"Environment {self.index}'s agent {agent} is not in possible_agents.")
        return self._seats[agent]

    def _ask(self, agent: Any, observation: Any, info: Mapping[str, Any]) -> None:
        seat = self._seat(agent)
        method = self._mask_method and functools.partial(own_mask, self._mask_method, agent)
        seat.show(observation, info, method)
        seat.frame.acting[seat.lane] = seat.frame.active[seat.lane] = True
        if agent not in self._open:
            seat.frame.first[seat.lane] = True
            self._open.add(agent)
            self._returns.setdefault(agent, 0.0)
        self._ghosts.discard(agent)

    def _ask_ghosts(self) -> None:
        for agent in self._ghosts:
            seat = self._seats[agent]
            seat.blank(seat.frame.inputs)
            seat.blank(seat.frame.final)
            seat.frame.mask[seat.lane] = seat.frame.acting[seat.lane] = True

    def _pay(self, rewards: Mapping[Any, Any]) -> None:
        earned = {}
        for agent, reward in rewards.items():
            plain = isinstance(reward, float | int)
            earned[agent] = reward if plain else self._seat(agent).number(reward, "reward")
            if reward or agent in self._returns:
                self._returns[agent] = self._returns.get(agent, 0.0) + earned[agent]
        if self.config.team_reward:
            earned = dict.fromkeys(self._open, sum(earned.values()) / len(self._seats))
        for agent in self._open.intersection(earned):
            seat = self._seats[agent]
            seat.frame.reward[seat.lane] += earned[agent]

    def _read(self, infos: Mapping[Any, Mapping[str, Any]]) -> None:
        if self.config.extra_keys:
            for agent, seat in self._seats.items():
                if agent in infos or agent in self._ghosts:
                    seat.note(infos.get(agent, {}))
        if self.config.info_keys:
            keys = self.config.info_keys
            logged = [
                seat.logged(infos.get(agent, {}), keys) for agent, seat in self._seats.items()
            ]
            for key in keys:
                if values := [each[key] for each in logged if key in each]:
                    self._info[key] = sum(values) / len(values)

    def _leave(self, agent: Any, terminated: bool, observation: Any, info: Any) -> None:
        if agent not in self._open:
            return
        seat = self._seats[agent]
        if terminated:
            seat.blank(seat.frame.final)
        else:
            seat.write(seat.frame.final, observation, info)
        if self.config.team_reward:
            self._ghosts.add(agent)
        else:
            self._close(agent, terminated)

    def _close(self, agent: Any, terminated: bool) -> None:
        seat = self._seats[agent]
        seat.frame.ended[seat.lane], seat.frame.terminated[seat.lane] = True, terminated
        self._open.remove(agent)

    def _end(self, truncated: bool) -> Episode:
        for agent in list(self._open):
            self._close(agent, terminated=not (truncated and agent in self._ghosts))
        returns = {str(agent): float(total) for agent, total in self._returns.items()}
        return self._finish(sum(returns.values()) / len(returns), returns)

    def _inform_critic(self, target: str, observations: Mapping[Any, Any] | None) -> None:
        """Writes the whole game into the `inputs` or `final` of all lanes. The absent are zeros."""
        if not self._critic_leaves:
            return
        if self._critic_leaves[0].path[0] == "state":
            whole = {"state": self.env.state()}
        else:
            if observations is None:
                alive = (a for a in self.env.agents if not self.env.terminations[a])
                observations = {agent: self.env.observe(agent) for agent in alive}
            whole = {"observations": [observations.get(a) for a in self.env.possible_agents]}
        for leaf in self._critic_leaves:
            absent = "observations" in whole and whole["observations"][leaf.path[1]] is None
            try:
                value = 0 if absent else leaf.pick(whole)
                for frame, lanes in self._lanes:
                    getattr(frame, target)[leaf.name][lanes] = value
            except (LookupError, TypeError, ValueError) as error:
                problem = f"gave no {leaf.name} of the declared shape and type: {error!r}"
                raise EnvError(f"Environment {self.index} {problem}.") from None


class ParallelAdapter(MultiAgentAdapter):
    """All live agents act at once."""

    def _begin(self, seed: int | None) -> None:
        self._forget()
        observations, infos = self.env.reset(seed=seed)
        self._require_agents()
        self._ask_all(observations, infos, list(self.env.agents))

    def _ask_all(self, observations: Any, infos: Any, live: list[Any]) -> None:
        self._live = live
        for agent in live:
            self._ask(agent, observations.get(agent), infos.get(agent, {}))
        self._ask_ghosts()
        self._inform_critic("inputs", {agent: observations.get(agent) for agent in live})

    def step(self) -> Episode | None:
        actions = {agent: self._seats[agent].action() for agent in self._live}
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        self._length += 1
        self._clear()
        self._pay(rewards)
        self._read(infos)
        live = [a for a in self.env.agents if not (terminations.get(a) or truncations.get(a))]
        truncated = False
        for agent in actions.keys() - live:
            terminated = bool(terminations.get(agent) or not truncations.get(agent))
            self._leave(agent, terminated, observations.get(agent), infos.get(agent, {}))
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

    def step(self) -> Episode | None:
        self.env.step(self._seats[self._mover].action())
        self._length += 1
        self._clear()
        if self.config.team_reward:
            self._pay(self.env.rewards)
        self._read(self.env.infos)
        truncated = self._advance()
        return None if self.env.agents else self._end(truncated)

    def _advance(self) -> bool:
        """Sees off finished agents and asks the next to move. Says if any was truncated."""
        env, any_truncated, seen_off = self.env, False, 0
        while env.agents:
            agent = env.agent_selection
            _, reward, terminated, truncated, info = env.last(observe=False)
            if not self.config.team_reward:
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
            if (seen_off := seen_off + 1) > _MOST_DEAD_STEPS * len(self._seats):
                raise EnvError(
                    f"Environment {self.index}'s agent {agent} has finished, but step(None) does "
                    "not remove it. Begin step() with PettingZoo's _was_dead_step()."
                )
        return any_truncated
