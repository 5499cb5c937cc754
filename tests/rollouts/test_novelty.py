"""The bonus for rare observations."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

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


def test_real_numbers_count_as_alike_within_cells_whatever_their_unit():
    def bonus(unit):
        def env():
            return TransformObservation(gymnasium.make("MountainCar-v0"), lambda x: unit * x, space)

        space, settings = Box(-np.inf, np.inf, (2,)), {"nsteps": 64, "policy_gain": 0}
        return rewards(env, novelty_bonus=1, **settings) - rewards(env, **settings)

    usual = bonus(1)
    assert usual.min() < -0.1 < 0.1 < usual.max()
    np.testing.assert_allclose(bonus(1024), usual)


def test_it_fades_over_the_policys_first_steps(tmp_path):
    def shown(agent):
        agent.collector.collect(8, estimate=False)
        plain = agent.buffer.read("reward").numpy() * agent.policy.reward_normalizer.scale.numpy()
        agent.collector.estimate()
        return abs(agent.buffer.read("reward").numpy() - plain).max()

    settings = {"num_env": 1, "nsteps": 8, "novelty_bonus": 1, "normalize_rewards": True}
    lasting, fading = (tiny(Counter, novelty_steps=x, **settings).learn(8) for x in (None, 32))
    assert shown(fading) == pytest.approx(shown(lasting) / 2, rel=1e-3)  # The warm-up counts too.
    assert shown(fading.learn(16)) < 1e-6 < shown(lasting.learn(16))


def test_a_presets_gives_way_to_the_users_bonus_and_to_raw_rewards():
    def resolved(**settings):
        config = tfppo.make_envs("Pendulum-v1", tfppo.Config(num_env=1, **settings)).config
        return config.novelty_bonus, config.novelty_steps

    assert resolved() == (0.05, 30_000) and resolved(novelty_bonus=1) == (1, None)
    assert resolved(normalize_rewards=False) == resolved(novelty_bonus=0) == (0, None)
    with pytest.raises(tfppo.UsageError, match="`novelty_steps` is for"):
        resolved(normalize_rewards=False, novelty_bonus=1, novelty_steps=9)


def test_the_logged_returns_are_the_environments():
    agent = tiny(Counter, novelty_bonus=5).learn(16)
    assert agent.history[0]["eprewmean"] == 6


def test_a_negative_bonus_is_refused():
    with pytest.raises(tfppo.UsageError, match="novelty_bonus"):
        tfppo.Config(novelty_bonus=-1)
