"""Environments of any spaces, with random observations and rewards that depend on the action."""

import copy

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces


def leaves(space, value, name=""):
    """Each leaf's space and value, by the end of its name in an export."""
    if isinstance(space, spaces.Sequence):
        return {name: (space, value), f"{name}_mask": (space, np.ones(len(value), bool))}
    if isinstance(space, spaces.Graph):
        parts = {f"{name}_{key}": x for key, x in value._asdict().items()}
        sets = (leaves(spaces.Sequence(space), x, key) for key, x in parts.items())
        return {name: leaf for each in sets for name, leaf in each.items()}
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: (space, value)}
    keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    nested = (leaves(space[key], value[key], f"{name}_{key}") for key in keys)
    return {name: leaf for each in nested for name, leaf in each.items()}


def heads(space, action):
    """The size of each head that a mask covers, and the action's choice there."""
    found = []
    for leaf, value in leaves(space, action).values():
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
            found += zip(np.ravel(sizes), np.ravel(value - leaf.start), strict=True)
    return found


class Task(gymnasium.Env):
    """Episodes of 2 to 5 steps. It fails on an action that is illegal or outside its space."""

    def __init__(self, seen, action_space, mask, objectives=False):
        self.objectives = objectives
        self.seen, self.action_space = copy.deepcopy((seen, action_space))
        self.sizes = [size for size, _ in heads(action_space, self.action_space.sample())]
        self.mask_in = mask if self.sizes else "none"
        self.observation_space = self.seen
        if self.mask_in == "observation":
            entries = self.seen.spaces if isinstance(seen, spaces.Dict) else {"seen": self.seen}
            mask_space = spaces.MultiBinary(int(sum(self.sizes)))
            self.observation_space = spaces.Dict(entries | {"action_mask": mask_space})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.left = self.np_random.integers(2, 6)
        return self.observe()

    def step(self, action):
        assert action in self.action_space, f"{action} is outside {self.action_space}"
        for legal, (_, choice) in zip(self.legal, heads(self.action_space, action), strict=True):
            assert legal[choice] or self.mask_in == "none", f"{action} is illegal"
        reward = np.sin(spaces.flatten(self.action_space, action).cumsum()).sum()
        self.left -= 1
        is_cut = self.np_random.random() < 0.5
        observation, info = self.observe()
        ends = bool(self.left == 0 and not is_cut), bool(self.left == 0 and is_cut)
        info |= {"cost": 100 * abs(reward), "dt": self.left / 2}
        noise = self.np_random.normal()
        reward = np.array([reward, noise]) if self.objectives else float(reward + noise)
        return observation, reward, *ends, info

    def observe(self):
        self.legal = [self.np_random.permutation(size) != 0 for size in self.sizes]
        observation, info = self.observation_space.sample(), {}
        if self.mask_in != "none":
            holder = observation if self.mask_in == "observation" else info
            holder["action_mask"] = np.concatenate(self.legal).astype(np.int8)
        return observation, info


class Game(pettingzoo.ParallelEnv):
    """Each agent plays a task of its own, and leaves when that ends."""

    def __init__(self, tasks):
        self.tasks, self.possible_agents = tasks, list(tasks)
        self.metadata, self.render_mode = {"name": "game"}, None

    def observation_space(self, agent):
        return self.tasks[agent].observation_space

    def action_space(self, agent):
        return self.tasks[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.tasks)
        seeds = [None if seed is None else seed + index for index in range(len(self.tasks))]
        return self._by_agent(map(lambda task, x: task.reset(seed=x), self.tasks.values(), seeds))

    def step(self, actions):
        result = self._by_agent(self.tasks[agent].step(actions[agent]) for agent in self.agents)
        self.agents = [agent for agent in self.agents if self.tasks[agent].left]
        return result

    def _by_agent(self, results):
        columns = zip(*results, strict=True)
        return tuple(dict(zip(self.agents, column, strict=True)) for column in columns)
