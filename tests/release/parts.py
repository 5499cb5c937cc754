"""The environments and the network of the stored runs. Their names are in those runs' settings."""

import gymnasium
import keras
import numpy as np
import pettingzoo
from gymnasium import spaces

import tfppo


class Drift(gymnasium.Env):
    """Hybrid actions move a point. Element 0 of the observation is one of two tasks."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(-2, 4, (2,))])

    def __init__(self, masked=False):
        self.masked = masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task, self.point = self.np_random.integers(2), self.np_random.normal(size=2)
        self.steps = 0
        return self.observe()

    def step(self, action):
        self.steps += 1
        self.point += 0.1 * (action[1] - action[0])
        observation, info = self.observe()
        terminated = self.np_random.random() < 0.1
        return observation, -np.abs(self.point).sum(), terminated, self.steps == 7, info

    def observe(self):
        info = {"action_mask": np.arange(3) != self.steps % 3} if self.masked else {}
        return np.array([self.task, *self.point], np.float32), info


class Pair(pettingzoo.ParallelEnv):
    """Two agents are paid for matching the sign of what they see, for five rounds."""

    metadata = {"name": "pair"}  # noqa: RUF012
    possible_agents = ("agent_0", "agent_1")

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (3,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return self.seen.ravel()

    def reset(self, seed=None, options=None):
        self.rng, self.round = np.random.default_rng(seed), 0
        self.agents = list(self.possible_agents)
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        wanted = dict(zip(self.agents, self.seen[:, 0] > 0, strict=True))
        rewards = {agent: float(actions[agent] == wanted[agent]) for agent in actions}
        self.round += 1
        self.agents = self.agents if self.round < 5 else []
        dead, cut = (dict.fromkeys(actions, flag) for flag in (False, self.round == 5))
        return self.observe(), rewards, dead, cut, {agent: {} for agent in actions}

    def observe(self):
        self.seen = self.rng.normal(size=(2, 3)).astype(np.float32)
        return dict(zip(self.possible_agents, self.seen, strict=True))


def network():
    frozen = keras.layers.Dense(5, "tanh", trainable=False)
    return keras.Sequential([frozen, keras.layers.LayerNormalization(), keras.layers.Dense(4)])


def small_values(rows, outputs):
    return {"small_values": 0.01 * outputs.value**2}


class Counter(tfppo.Callback):
    count = 0

    def on_update(self, agent, statistics):
        self.count += 1
        statistics["count"] = self.count

    def get_state(self):
        return self.count

    def set_state(self, state):
        self.count = state
