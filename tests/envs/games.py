"""PettingZoo games that keep their own record of who decided what, and what came of it."""

import dataclasses

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

SEEN = spaces.Box(-np.inf, np.inf, (2,), np.float32)


@dataclasses.dataclass
class Decision:
    seen: np.ndarray
    state: np.ndarray
    first: bool
    action: int | None = None
    reward: float = 0.0
    #: None, `terminated` or `truncated`; for the last, with what was then seen.
    ending: str | None = None
    final_seen: np.ndarray | None = None
    final_state: np.ndarray | None = None


class Chaos:
    """Agents die, are cut off, join and return by chance. Observations and rewards are noise.

    `record[agent]` lists the agent's decisions, with the reward that each earned: its own or, for a
    `team`, the mean over the possible agents, which goes on until the episode's end.
    """

    metadata = {"name": "chaos"}  # noqa: RUF012
    possible_agents = ["a_0", "a_1", "a_2"]  # noqa: RUF012
    state_space = SEEN

    def __init__(self, team=False):
        self.team = team
        self.record = {agent: [] for agent in self.possible_agents}
        #: Per finished episode: each agent's raw return.
        self.returns = []

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return spaces.Discrete(3)

    def state(self):
        return self.world

    def observe(self, agent):
        return self.views[agent]

    def begin(self, seed):
        self.rng = np.random.default_rng(seed)
        self.agents = [a for a in self.possible_agents if self.rng.random() < 0.7] or ["a_1"]
        self.open, self.earned = {}, {}
        self.shuffle()

    def shuffle(self):
        self.world, *views = self.rng.normal(size=(4, 2)).astype(np.float32)
        self.views = dict(zip(self.possible_agents, views, strict=True))

    def decide(self, agent, action):
        decision = Decision(self.views[agent], self.world, agent not in self.open, int(action))
        self.open[agent] = decision
        self.record[agent].append(decision)

    def happen(self):
        """Rewards, terminations and truncations of those present, and who joins."""
        self.shuffle()
        rewards = {agent: float(self.rng.integers(-3, 4)) for agent in self.agents}
        time_is_up = self.rng.random() < 0.08
        dead = {agent: bool(self.rng.random() < 0.12) for agent in self.agents}
        cut = {agent: bool(time_is_up or self.rng.random() < 0.03) for agent in self.agents}
        for agent, decision in self.open.items():
            decision.reward += sum(rewards.values()) / 3 if self.team else rewards.get(agent, 0)
        for agent, reward in rewards.items():
            self.earned[agent] = self.earned.get(agent, 0) + reward
        over = all(dead[agent] or cut[agent] for agent in self.agents)
        if over:
            self.returns.append(self.earned)
        for agent, decision in list(self.open.items()):
            if over if self.team else dead.get(agent) or cut.get(agent):
                dies = all(dead.values()) if self.team else dead[agent]
                decision.ending = "terminated" if dies else "truncated"
                decision.final_seen, decision.final_state = self.views[agent], self.world
                del self.open[agent]
        absent = [agent for agent in self.possible_agents if agent not in self.agents]
        return rewards, dead, cut, [a for a in absent if not over and self.rng.random() < 0.2]


class ParallelChaos(Chaos, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        return {a: self.views[a] for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        for agent, action in actions.items():
            self.decide(agent, action)
        rewards, dead, cut, joining = self.happen()
        present = self.agents + joining
        self.agents = [a for a in present if not (dead.get(a) or cut.get(a))]
        return {a: self.views[a] for a in present}, rewards, dead, cut, {a: {} for a in present}


class TurnChaos(Chaos, AECEnv):
    """Anybody may be next, the one who has just moved included."""

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.rewards, self._cumulative_rewards = {}, {}
        self.terminations, self.truncations, self.infos = {}, {}, {}
        self.admit(self.agents)
        self._skip_agent_selection = None
        self.agent_selection = str(self.rng.choice(self.agents))

    def admit(self, agents):
        for agent in agents:
            self.rewards[agent] = self._cumulative_rewards[agent] = 0
            self.terminations[agent] = self.truncations[agent] = False
            self.infos[agent] = {}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self.decide(agent, action)
        self._cumulative_rewards[agent] = 0
        self.rewards, self.terminations, self.truncations, joining = self.happen()
        self._accumulate_rewards()
        self.agents += joining
        self.admit(joining)
        live = [a for a in self.agents if not (self.terminations[a] or self.truncations[a])]
        self.agent_selection = str(self.rng.choice(live or self.agents))
        return self._deads_step_first()


class Scripted(ParallelEnv):
    """a dies at step 2, b joins at 3, and the rest are truncated at 5. All see the step."""

    metadata = {"name": "scripted"}  # noqa: RUF012
    possible_agents = ["a", "b", "c"]  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["a", "c"]
        return {a: [0] for a in self.agents}, {a: {"skill": 1} for a in self.agents}

    def step(self, actions):
        self.t += 1
        present = self.agents + ["b"] * (self.t == 3)
        dead = {a: a == "a" and self.t == 2 for a in present}
        self.agents = [a for a in present if not dead[a] and self.t < 5]
        infos = {a: {"skill": self.t + 1, "cost": "abc".index(a)} for a in present}
        cut = dict.fromkeys(present, self.t == 5)
        return {a: [self.t] for a in present}, dict.fromkeys(actions, 1), dead, cut, infos


class Duel(AECEnv):
    """A moves, then B, and that costs A the game. The mask in `info` is empty off-turn."""

    metadata = {"name": "duel"}  # noqa: RUF012
    possible_agents = ["A", "B"]  # noqa: RUF012

    def __init__(self, stuck=False):
        self.stuck = stuck

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return int(agent == "B")

    def turn(self, mover):
        self.agent_selection = mover
        legal = not (self.stuck and mover == "B")
        self.infos = {a: {"action_mask": np.array([0, a == mover and legal])} for a in "AB"}

    def reset(self, seed=None, options=None):
        self.agents = ["A", "B"]
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys("AB", 0) for _ in range(4)
        )
        self.turn("A")

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        assert action == 1
        if self.agent_selection == "B":
            self.rewards, self.terminations = {"A": -1, "B": 1}, dict.fromkeys("AB", True)
            self._accumulate_rewards()
        return self.turn("B" if self.agent_selection == "A" else "A")


class Unequal(ParallelEnv):
    """Each agent is paid for naming the cue that it sees: one of 3, or one of 5."""

    metadata = {"name": "unequal"}  # noqa: RUF012
    possible_agents = ["small", "large"]  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.action_space(agent).n,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "small" else 5)

    def reset(self, seed=None, options=None):
        rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        self.cues = {"small": rng.integers(3), "large": rng.integers(5)}
        self.seen = {a: np.eye(self.action_space(a).n)[cue] for a, cue in self.cues.items()}
        return self.seen, {a: {} for a in self.agents}

    def step(self, actions):
        self.agents = []
        rewards = {a: float(actions[a] == cue) for a, cue in self.cues.items()}
        dead, cut = dict.fromkeys(actions, True), dict.fromkeys(actions, False)
        return self.seen, rewards, dead, cut, {a: {} for a in actions}


class DictState(Scripted):
    state_space = spaces.Dict(clock=spaces.Discrete(6), alive=spaces.MultiBinary(3))

    def state(self):
        return {"clock": self.t, "alive": [a in self.agents for a in self.possible_agents]}
