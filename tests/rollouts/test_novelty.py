"""The bonus for rare observations."""

import numpy as np
import pytest

import tfppo
from tests.envs.toys import Counter
from tests.networks.tasks import tiny


def rewards(env, **settings):
    with tiny(env, **settings) as agent:
        agent.collector.collect(agent.config.num_env * agent.config.nsteps)
        return agent.buffer.read("reward").numpy()


def test_a_step_earns_the_rarity_of_what_it_led_to_less_the_mean():
    settings = {"num_env": 1, "nsteps": 5}  # It sees 0, 1, 2 and then 0, 1.
    bonus = rewards(Counter, novelty_bonus=2, **settings) - rewards(Counter, **settings)
    twice, once = 2**-0.5, 1
    mean = (4 * twice + once) / 5
    expected = [twice - mean, once - mean, 0, twice - mean, 0]
    np.testing.assert_allclose(bonus[:, 0], 2 * np.array(expected), atol=1e-6)


@pytest.mark.parametrize("env", ["CartPole-v1", "tensor/CartPole-v1"])
def test_observations_that_never_repeat_earn_nothing(env):
    np.testing.assert_array_equal(rewards(env, novelty_bonus=1), rewards(env))


def test_the_logged_returns_are_the_environments():
    agent = tiny(Counter, novelty_bonus=5).learn(16)
    assert agent.history[0]["eprewmean"] == 6


def test_a_negative_bonus_is_refused():
    with pytest.raises(tfppo.UsageError, match="novelty_bonus"):
        tfppo.Config(novelty_bonus=-1)
