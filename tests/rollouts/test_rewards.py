"""Users see rewards in the environment's units, or are handed the scale."""

import functools

import numpy as np
import pytest

import tfppo
from tests.networks.tasks import TINY
from tests.ppo.toys import Constant, flat

SCALED = TINY | {"normalize_rewards": True, "reward_scale": 0.5, "normalize_observations": False}
ONE = np.ones((1, 1), np.float32)


def agent_for(reward, on_rollout=None, settings=None, **parts):
    callback = type("Hook", (tfppo.Callback,), {"on_rollout": lambda _, agent: on_rollout(agent)})
    config = tfppo.Config(**SCALED | (settings or {}))
    env = functools.partial(Constant, reward)
    return tfppo.PPO(env, config, callbacks=[callback()] if on_rollout else None, **parts)


def test_shaping_in_a_callback_trains_as_shaping_in_the_environment():
    def shape(agent):
        assert np.all(agent.buffer.read("reward") == 100)
        agent.buffer.write("reward", agent.buffer.read("reward") - 0.5 * 300)

    shaped, plain = agent_for(100.0, shape), agent_for(-50.0)
    for agent in (shaped, plain):
        agent.counters.warm = True  # The warm-up shows callbacks nothing.
        agent.learn(48)
    np.testing.assert_array_equal(flat(shaped.policy.weights), flat(plain.policy.weights))
    assert -10 < shaped.buffer.summary("reward")["reward"]["mean"] < 0


@pytest.mark.parametrize("settings", [{}, {"eager": False}])
def test_values_and_written_targets_share_the_rewards_units(settings):
    def write(agent):
        scale = 0.5 * float(agent.policy.reward_normalizer.scale.numpy())
        seen.append((scale, float(agent.policy(ONE).value[0]), agent.buffer.read("value").numpy()))
        agent.buffer.write("target", agent.buffer.read("reward") + agent.buffer.read("value"))

    seen = []
    buffer = agent_for(100.0, write, settings).learn(16).buffer
    ((scale, value, shown),) = seen
    assert scale < 0.1
    np.testing.assert_allclose(shown, value / scale, rtol=1e-4)
    np.testing.assert_allclose(buffer.read("value"), value, rtol=1e-4)
    np.testing.assert_allclose(buffer.read("target"), 100 * scale + value, rtol=1e-4)


def test_an_estimator_and_a_term_are_handed_the_scale():
    def estimator(rollout):
        return rollout.reward / rollout.reward_scale, rollout.value

    def term(rows, outputs):
        return {"raw": rows.reward / rows.reward_scale}

    agent = agent_for(100.0, advantage=estimator, losses=[term]).learn(16)
    np.testing.assert_allclose(agent.buffer.read("advantage"), 100, rtol=1e-5)
    assert agent.history[0]["loss/raw"] == pytest.approx(100)


def test_without_environment_units_a_callback_sees_what_is_trained_on():
    seen, settings = [], {"environment_units": False}
    agent = agent_for(100.0, lambda agent: seen.append(agent.buffer.read("reward")), settings)
    np.testing.assert_array_equal(agent.learn(16).buffer.read("reward"), seen[0])
    assert np.max(seen[0]) < 10
