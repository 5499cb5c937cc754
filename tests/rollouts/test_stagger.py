"""Head starts, which spread the copies over the phases of their episodes."""

import gymnasium
import pytest

import tfppo
from tests.playground import assert_same_agents, bare

CONFIG = bare(num_env=4, nsteps=10, stagger_steps=35, num_timesteps=1000)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Pendulum-v1", {"normalize_observations": True}),
        ("Pendulum-v1", {"vectorizer": "process", "network": "gru", "nlstm": 4}),
        ("tensor/Pendulum-v1", {"eager": False}),
    ],
)
def test_whole_episodes_end_at_different_times_and_the_run_resumes(env, settings, tmp_path):
    with tfppo.PPO(env, CONFIG.replace(max_episode_steps=50, **settings)) as agent:
        ended = []
        for _ in range(3):
            agent.learn(40)
            ended.append([(x.env, x.length) for x in agent.collector.episodes])
            assert agent.buffer.valid().all()
        assert ended == [[], [(3, 50)], [(2, 50)]] and agent.timesteps == 120
        agent.save(tmp_path / "agent")
        with tfppo.PPO.load(tmp_path / "agent") as loaded:
            assert_same_agents(loaded.learn(40), agent.learn(40))


def test_copies_that_cannot_wait_refuse_it_unless_it_is_the_presets():
    ready = gymnasium.make_vec("CartPole-v1", 4, "vector_entry_point")
    with pytest.raises(tfppo.UsageError, match="`stagger_steps` needs"):
        tfppo.make_envs(ready, CONFIG)
    assert tfppo.make_envs(ready, tfppo.Config(preset="mujoco")).config.stagger_steps == 0
    episodic = tfppo.Config(preset="mujoco", nepisodes=2, num_env=2)
    assert tfppo.make_envs("Pendulum-v1", episodic).config.stagger_steps == 0
