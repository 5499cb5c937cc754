"""Noise that is correlated in time."""

import gymnasium
import numpy as np
import pytest

import tfppo
from tfppo.examples.correlated import Autoregressive, ShowLastStep


def test_actions_are_correlated_and_their_log_probabilities_are_those_of_the_fresh_noise():
    config = tfppo.Config(
        wrappers=[ShowLastStep], raw_inputs="action", initial_log_std=-2, eager=True, seed=0
    )
    config = config.replace(num_env=32, nsteps=16, vectorizer="sync")
    with tfppo.PPO("Pendulum-v1", config, policy=lambda: Autoregressive(0.7, 4)) as agent:
        rollout = agent.collector.collect(512)
        actions = rollout.action["continuous"].numpy()[..., 0]  # The mean starts at about 0.
        log_prob = agent.buffer.read("log_prob").numpy()[1:, :, 0]
    assert np.corrcoef(actions[1:].flat, actions[:-1].flat)[0, 1] == pytest.approx(0.7, abs=0.1)
    fresh, deviation = actions[1:] - 0.7 * actions[:-1], 2 * np.exp(-2)
    expected = -0.5 * (fresh / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))
    assert np.abs(log_prob - expected).mean() < 0.05


def test_the_last_observation_is_kept_where_the_environment_writes_over_one_array():
    shared = np.zeros(3, np.float32)

    def overwrite(observation):
        shared[:] = observation
        return shared

    env = gymnasium.make("Pendulum-v1")
    env = ShowLastStep(gymnasium.wrappers.TransformObservation(env, overwrite, None))
    first = env.reset(seed=0)[0]["now"].copy()
    seen = env.step(np.ones(1, np.float32))[0]
    np.testing.assert_array_equal(seen["before"], first)
    assert not np.array_equal(seen["now"], first)
