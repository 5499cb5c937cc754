import numpy as np
import pytest

import tfppo
from tests.playground import Walk, assert_same_agents, bare


@pytest.mark.parametrize("eager", [True, False])
def test_the_horizon_grows_over_half_of_the_run_and_resumes(eager, tmp_path):
    config = bare(gamma=0.5, final_gamma=0.875, lam=0, num_timesteps=96, eager=eager)
    agent, seen = tfppo.PPO(Walk, config), []
    for _ in range(3):
        agent.learn(24)
        target, reward, following = (
            agent.buffer[x][0, 0] for x in ("target", "reward", "next_value")
        )
        seen.append((target - reward) / following)
    np.testing.assert_allclose(seen, [0.5, 0.75, 0.875], rtol=1e-3)
    agent.save(tmp_path / "agent")
    assert_same_agents(tfppo.PPO.load(tmp_path / "agent").learn(), agent.learn())


@pytest.mark.parametrize(
    ("env", "settings", "final"),
    [
        ("Hopper-v5", {}, 0.998),
        ("HalfCheetah-v5", {}, None),
        ("Hopper-v5", {"gamma": 0.9}, None),
        ("Hopper-v5", {"gamma": 0.9, "horizon_seconds": 0.8}, 0.99),
        ("Hopper-v5", {"final_gamma": 0.995}, 0.995),
        ("CartPole-v1", {"preset": "mujoco"}, None),
    ],
)
def test_the_final_horizon_follows_the_length_of_a_step(env, settings, final):
    assert tfppo.make_envs(env, tfppo.Config(num_env=1, **settings)).config.final_gamma == final


def test_what_cannot_have_one_is_refused():
    with pytest.raises(tfppo.UsageError, match="`horizon_seconds` needs"):
        tfppo.make_envs(Walk, bare(horizon_seconds=1))
    with pytest.raises(tfppo.UsageError, match="`final_gamma` needs"):
        tfppo.make_envs(Walk, bare(final_gamma=0.999, duration_key="success"))
