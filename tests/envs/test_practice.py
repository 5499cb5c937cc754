"""Practice episodes, which are cut short, trained on and not logged."""

import gymnasium
import numpy as np
import pytest

import tfppo
from tests.playground import assert_same_agents, bare

CONFIG = bare(num_env=4, nsteps=200, practice_steps=6, max_episode_steps=20, num_timesteps=4000)


def test_most_episodes_are_truncated_early_and_only_whole_ones_count():
    with tfppo.PPO("Pendulum-v1", CONFIG) as agent:
        rollout = agent.learn(800).buffer.rollout()
        lengths = np.array(
            [np.diff(np.flatnonzero(x), prepend=-1)[:24] for x in rollout.last.numpy().T]
        )
        assert set(lengths.flat) == {1, 2, 3, 4, 5, 6, 20} and not np.any(rollout.terminated)
        assert (lengths == 20).sum(axis=1).tolist() == [3] * 4
        assert {x.length for x in agent.collector.episodes} == {20}


def test_a_practice_episode_that_ends_by_itself_does_not_count_either():
    """It would favour the short ones."""
    with tfppo.PPO("CartPole-v1", CONFIG.replace(practice_steps=10**6)) as agent:
        ends = np.sum(agent.learn(800).buffer.rollout().last)
        assert abs(len(agent.collector.episodes) - ends / 8) < 4 < ends / 8


@pytest.mark.parametrize("settings", [{"vectorizer": "process"}, {"network": "gru", "nlstm": 4}])
def test_the_run_resumes(settings, tmp_path):
    with tfppo.PPO("Pendulum-v1", CONFIG.replace(nsteps=15, **settings)) as agent:
        agent.learn(120).save(tmp_path / "agent")
        with tfppo.PPO.load(tmp_path / "agent") as loaded:
            assert_same_agents(loaded.learn(60), agent.learn(60))


def test_whoever_awaits_episodes_gets_whole_ones():
    with tfppo.PPO(gymnasium.make("Pendulum-v1"), CONFIG.replace(num_env=1)) as agent:
        assert agent.learn(200).evaluate(episodes=9).mean_length == 20
        agent.collector.collect(num_episodes=3)
        assert [x.length for x in agent.collector.episodes] == [20] * 3
        assert np.sum(agent.learn(200).buffer.rollout().last) > 20


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Pendulum-v1", {"nepisodes": 2}),
        ("Pendulum-v1", {"constraints": "cost:1"}),
        ("tensor/Pendulum-v1", {}),
    ],
)
def test_where_it_cannot_apply_it_is_refused_unless_it_is_the_presets(env, settings):
    with pytest.raises(tfppo.UsageError, match="`practice_steps` cannot"):
        tfppo.make_envs(env, tfppo.Config(practice_steps=5, **settings))
    config = tfppo.Config(preset="dm_control", num_env=2, **settings)
    assert tfppo.make_envs(env, config).config.practice_steps == 0
