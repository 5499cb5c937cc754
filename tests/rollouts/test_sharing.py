"""A centralised critic's inputs are stored once per step."""

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import tfppo
from tests.playground import bare
from tfppo.envs.spec import Spec


class Crowd(ParallelEnv):
    """Each sees noise of its own, until a time limit of five steps."""

    def __init__(self, count):
        self.possible_agents = [f"agent_{i}" for i in range(count)]

    def observation_space(self, agent):
        return spaces.Box(-9, 9, (40,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.steps, self.agents = np.random.default_rng(seed), 0, self.possible_agents
        return self.look(), {}

    def look(self):
        return {x: np.float32(self.rng.normal(size=40)) for x in self.possible_agents}

    def step(self, actions):
        self.steps += 1
        over, never = (dict.fromkeys(actions, x) for x in (self.steps == 5, False))
        self.agents = [] if self.steps == 5 else self.agents
        return self.look(), {k: float(x) for k, x in actions.items()}, never, over, {}


def crowd(count, **settings):
    config = bare(value_network="copy", normalize_observations=True, **settings)
    return tfppo.PPO(lambda: Crowd(count), config)


def test_memory_grows_with_the_agents_and_not_with_their_square():
    def stored_bytes(count):
        with crowd(count) as agent:
            agent.collector.collect(24)
            (writer,) = agent.collector.writers.values()
            return sum(x.numpy().nbytes for s in writer.stores for x in s._variables.values())

    assert stored_bytes(12) < 4.1 * stored_bytes(3)


def test_the_run_is_the_one_with_a_copy_in_every_row(monkeypatch):
    def weights():
        with crowd(3, microbatch_size=16) as agent:
            return agent.learn(48).policy.get_weights()

    shared = weights()
    monkeypatch.setattr(Spec, "shared_inputs", set())
    for ours, expected in zip(shared, weights(), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-6)


def test_a_rollout_shows_them_in_every_row_and_refuses_to_write_them():
    with crowd(3) as agent:
        seen = agent.collector.collect(24).observation
        own = np.reshape(seen["observation"], (12, 2, 3, 40))
        np.testing.assert_array_equal(seen["critic_observations_1"], own[:, :, 1].repeat(3, axis=1))
        with pytest.raises(tfppo.UsageError, match="All agents share"):
            agent.collector.buffer.write("observation/critic_observations_1", seen["observation"])
