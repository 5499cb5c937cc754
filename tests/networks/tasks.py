"""Small environments for the tests of policies, evaluation and serving."""

import copy
import functools

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

import tfppo

#: One short rollout per update, and nothing compiled.
TINY = {
    "num_env": 2,
    "nsteps": 8,
    "nminibatches": 1,
    "noptepochs": 1,
    "num_hidden": 8,
    "num_layers": 1,
    "nlstm": 4,
    "eager": True,
    "progress": False,
    "seed": 0,
    "vectorizer": "sync",
    "policy_gain": 1.0,
}


def tiny(env, policy=None, **settings):
    replaced = policy is not None or settings.get("network", "mlp") not in ("mlp", "lstm", "gru")
    idle = ("num_hidden", "num_layers") if replaced or "hidden_sizes" in settings else ()
    small = {name: value for name, value in TINY.items() if name not in idle}
    return tfppo.PPO(env, tfppo.Config(**small | settings), policy=policy)


def box(*shape, low=-1.0, high=1.0, dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


def seeing(space):
    """Makes an environment with that observation space."""
    return functools.partial(Noise, space, spaces.Discrete(3))


def choices(space):
    """The size of each head that a mask covers."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.values() if isinstance(space, spaces.Dict) else space
        return [count for child in children for count in choices(child)]
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else []


def offsets(space, action):
    """Which entry of each of those heads `action` is."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return [offset for key in keys for offset in offsets(space[key], action[key])]
    return np.ravel(action - space.start).tolist() if choices(space) else []


class Noise(gymnasium.Env):
    """Random observations, rewards, masks and lengths. It refuses a foreign or illegal action."""

    def __init__(self, seen, action_space, mask=None):
        self.seen, self.action_space, self.source = copy.deepcopy(seen), action_space, mask
        self.observation_space = seen
        if mask == "observation":
            entries = spaces.MultiBinary(sum(choices(action_space)))
            inner = seen.spaces if isinstance(seen, spaces.Dict) else {"seen": seen}
            self.observation_space = spaces.Dict({**inner, "action_mask": entries})
        if mask == "method":
            self.action_masks = lambda: np.concatenate(self.legal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen.seed(int(self.np_random.integers(2**31)))
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.source:
            chosen = zip(self.legal, offsets(self.action_space, action), strict=True)
            assert all(head[offset] for head, offset in chosen)
        observation, info = self.observe()
        terminated, truncated = self.np_random.random(2) < 0.12
        return observation, self.np_random.normal(), terminated, truncated, info

    def observe(self):
        rng, observation = self.np_random, self.seen.sample()
        self.legal = [rng.permutation(n) <= rng.integers(n) for n in choices(self.action_space)]
        mask = {"action_mask": np.concatenate([[], *self.legal]).astype(np.int8)}
        if self.source == "observation":
            inner = observation if isinstance(self.seen, spaces.Dict) else {"seen": observation}
            observation = inner | mask
        return observation, {"wind": rng.normal(size=2)} | (mask if self.source == "info" else {})


class Quiz(gymnasium.Env):
    """One question per episode, with a cue of 0 or 1. `pay(cue, action)` is at best 1."""

    def __init__(self, action_space, pay, observation_space=None, show=None):
        self.action_space, self.pay = action_space, pay
        self.observation_space = observation_space or spaces.Discrete(2)
        self.show = show or (lambda cue, rng: cue)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.shown = self.show(self.cue, self.np_random)
        return self.shown, {"cue": self.cue}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.shown, float(self.pay(self.cue, action)), True, False, {"cue": self.cue}


class Recall(gymnasium.Env):
    """Shows a cue, makes the agent wait, then asks for it. Waiting is the only legal action until
    then, and illegal then. Guessing earns 0.5."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def action_masks(self):
        return np.array([self.time == 2, self.time == 2, self.time < 2])

    def step(self, action):
        assert self.action_masks()[action]
        self.time += 1
        return 2, float(action == self.cue), self.time == 3, False, {}


class Duel(pettingzoo.ParallelEnv):
    """For three rounds each agent scores the number that it plays. Their spaces are unequal."""

    metadata = {"name": "duel"}  # noqa: RUF012
    possible_agents = ("small", "large")

    def observation_space(self, agent):
        return box(2 if agent == "small" else 3)

    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "small" else 5)

    def reset(self, seed=None, options=None):
        self.agents, self.round = list(self.possible_agents), 0
        self.rng = np.random.default_rng(seed)
        return self.observe(), {agent: {} for agent in self.agents}

    def observe(self):
        shapes = {agent: self.observation_space(agent).shape for agent in self.possible_agents}
        return {a: self.rng.uniform(-1, 1, shape).astype("f4") for a, shape in shapes.items()}

    def step(self, actions):
        self.round += 1
        over, never = (dict.fromkeys(actions, flag) for flag in (self.round == 3, False))
        self.agents = [] if self.round == 3 else self.agents
        rewards = {agent: float(action) for agent, action in actions.items()}
        return self.observe(), rewards, over, never, {agent: {} for agent in actions}


def batch(env, rows):
    """Observations nested like the space, their infos and their masks."""
    resets, masks = [], []
    for seed in range(rows):
        resets.append(env.reset(seed=seed))
        masks.append(np.concatenate([[], *env.legal]) > 0)
    space = env.observation_space
    empty = gymnasium.vector.utils.create_empty_array(space, rows)
    observations = gymnasium.vector.utils.concatenate(space, [o for o, _ in resets], empty)
    return observations, [info for _, info in resets], np.array(masks) if env.source else None


def named(nested, name):
    """The leaves of a batch under the names of an export."""
    if not isinstance(nested, dict | tuple):
        return {name: nested}
    items = nested.items() if isinstance(nested, dict) else enumerate(nested)
    return {k: v for key, part in items for k, v in named(part, f"{name}_{key}").items()}


def feed(observations, mask, state):
    """The inputs of `serving_default`, by the rules of docs/serving.md."""
    leaves = named(observations, "observation")
    if leaves.pop("observation_action_mask", None) is not None and len(leaves) == 1:
        leaves = {"observation": next(iter(leaves.values()))}
    leaves = {k: v.astype("f4") if v.dtype.kind == "f" else v for k, v in leaves.items()}
    masks = {} if mask is None else {"action_mask": mask}
    return leaves | masks | named(tuple(state or ()), "state")


def exchange(agent, env, rows):
    """Inputs for the export, from a state in mid-episode, and what the agent answers to them."""
    observations, infos, mask = batch(env, rows)
    _, state = agent.act(observations, None, mask, info=infos)
    action, after = agent.act(observations, state, mask, info=infos)
    inputs = feed(observations, mask, state)
    for key in agent.config.input_keys:
        inputs[f"info_{key}"] = np.array([info[key] for info in infos], "f4")
    return inputs, named(action, "action") | named(tuple(after or ()), "next_state")


def assert_same(served, expected):
    assert served.keys() == expected.keys()
    for name, values in expected.items():
        got = np.asarray(served[name])
        assert got.shape == values.shape, name
        assert got.dtype == (np.float32 if values.dtype == np.float64 else values.dtype), name
        np.testing.assert_allclose(got, values, rtol=1e-4, atol=1e-5, err_msg=name)
