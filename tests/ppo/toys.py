"""Small environments, and the parts of an agent without `PPO`."""

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

import tfppo


class Noise(gymnasium.Env):
    """Random observations, rewards, masks and endings. Element 0 is a task id below `tasks`."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Tuple([spaces.Discrete(4), spaces.Box(-1, 1, (2,))])

    def __init__(self, tasks=1):
        self.tasks = tasks

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._see()

    def step(self, action):
        observation, info = self._see()
        reward, ending = 3 * self.np_random.normal() + action[0], self.np_random.random()
        return observation, reward, ending < 0.1, ending > 0.9, info

    def _see(self):
        mask = self.np_random.random(4) < 0.4
        mask[self.np_random.integers(4)] = True
        observation = [self.np_random.integers(self.tasks), *self.np_random.normal(5, 2, 2)]
        return np.array(observation, np.float32), {"action_mask": mask}


class Constant(gymnasium.Env):
    """The same observation and reward, for five steps."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.ones(1, np.float32), self.reward, False, self.steps == 5, {}


class Mortals(pettingzoo.ParallelEnv):
    """Three agents, each of which may die at any step."""

    possible_agents = ("a", "b", "c")

    def observation_space(self, agent):
        return spaces.Box(0, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng, self.agents = np.random.default_rng(seed), list(self.possible_agents)
        return self._each(lambda: self.rng.random(2, np.float32)), self._each(dict)

    def step(self, actions):
        seen, paid = self._each(lambda: self.rng.random(2, np.float32)), self._each(self.rng.normal)
        result = seen, paid, self._each(lambda: self.rng.random() < 0.2), self._each(bool)
        infos, self.agents = self._each(dict), [a for a in self.agents if not result[2][a]]
        return *result, infos

    def _each(self, make):
        return {agent: make() for agent in self.agents}


def parts(env=Noise, own_network=None, advantage=None, **settings):
    """A collector that has collected once, and its learner. Eager unless the settings differ."""
    defaults = {"preset": "ppo2", "seed": 0, "num_env": 4, "nsteps": 16, "nminibatches": 1}
    small = {"num_hidden": 8, "nlstm": 5, "eager": True, "vectorizer": "sync"}
    envs = tfppo.make_envs(env, tfppo.Config(**defaults | small).replace(**settings))
    config = envs.config
    policy = tfppo.Policy(envs.spec, config, own_network)
    collector = tfppo.Collector(envs, policy, advantage=advantage)
    collector.collect(config.nsteps and config.nsteps * config.num_env, config.nepisodes)
    return collector, tfppo.Learner(collector)


def drift(policy, scale=0.3):
    """Moves the weights away from those that collected, so that clipping has work to do."""
    rng = np.random.default_rng(1)
    for variable in policy.trainable_variables:
        variable.assign_add(scale * rng.normal(size=variable.shape).astype(np.float32))


def flat(tensors):
    return np.concatenate([np.ravel(tensor.numpy()) for tensor in tensors]).astype(float)
