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


def test_a_presets_follows_the_steps_time_and_gives_way_to_the_users_discount_or_estimator():
    def final(env="Hopper-v5", **settings):
        return tfppo.make_envs(env, tfppo.Config(num_env=1, **settings)).config.final_gamma

    assert (final(), final("HalfCheetah-v5"), final(final_gamma=0.95)) == (0.998, 0.99, 0.95)
    assert final(gamma=0.9) is final(duration_key="dt") is final(advantage="mine:own") is None
    agent = tfppo.PPO(
        "Pendulum-v1", bare(preset="mujoco"), advantage=lambda x: (x.reward, x.reward)
    )
    assert agent.config.final_gamma is None


def test_it_is_refused_beside_durations():
    with pytest.raises(tfppo.UsageError, match="`final_gamma` needs"):
        tfppo.make_envs(Walk, bare(final_gamma=0.999, duration_key="success"))
