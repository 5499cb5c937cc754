"""Atari by every vectorizer, and EnvPool."""

from contextlib import closing

import numpy as np
import pytest

from tests.envs.toys import play
from tfppo import Config, make_envs

VECTORIZERS = ["native", "sync", "envpool"]


def opened(env, **settings):
    if settings.get("vectorizer") == "envpool":
        pytest.importorskip("envpool")
    envs = make_envs(env, Config(seed=0, num_env=1, **settings))
    envs.reset()
    return closing(envs)


@pytest.mark.parametrize("vectorizer", VECTORIZERS)
def test_lives_end_traces_while_episodes_and_scores_stay_those_of_the_game(vectorizer):
    with opened("ALE/SpaceInvaders-v5", vectorizer=vectorizer) as envs:
        step, rng = envs.time_steps["policy"], np.random.default_rng(0)
        assert step.inputs["observation"].shape == (1, 4, 84, 84)
        assert (step.inputs["observation"].dtype, envs.config.network) == (np.uint8, "cnn")
        rewards, deaths, episodes = [], 0, []
        while not episodes:
            step.action["action"][:] = rng.integers(6)
            episodes = envs.step()
            rewards.append(step.reward[0])
            deaths += step.terminated[0]
    assert deaths == 3
    assert (episodes[0].reward, episodes[0].length) == (sum(rewards), len(rewards))
    assert min(filter(None, rewards)) >= 5  # The least that an invader is worth.


@pytest.mark.parametrize("vectorizer", ["native", "sync"])
def test_the_frame_limit_is_a_truncation_with_a_final_observation(vectorizer):
    limit = {"max_num_frames_per_episode": 200}
    with opened("PongNoFrameskip-v4", vectorizer=vectorizer, env_kwargs=limit) as envs:
        step, episodes = envs.time_steps["policy"], []
        while not episodes:
            before = step.inputs["observation"].copy()
            episodes = envs.step()
    assert 40 <= episodes[0].length <= 50
    assert (step.ended[0], step.terminated[0]) == (True, False)
    np.testing.assert_array_equal(step.final["observation"][:, :3], before[:, 1:])
    assert not step.inputs["observation"][:, :2].any()  # A new game's stack begins with zeros.


def test_the_preset_takes_ales_vector_environment_only_where_it_applies():
    steady = {"repeat_action_probability": 0.0}
    for kwargs, expected in [({}, "native"), (steady, "native"), ({"difficulty": 1}, "sync")]:
        with opened("ALE/Pong-v5", env_kwargs=kwargs) as envs:
            assert envs.config.vectorizer == expected


def test_envpool_follows_the_seed_and_counts_no_reset_step():
    pytest.importorskip("envpool")

    def episodes(seed):
        with closing(make_envs("CartPole-v1", Config(seed=seed, vectorizer="envpool"))) as envs:
            envs.reset()
            return play(envs, 60)[1]

    played = episodes(0)
    assert played == episodes(0) != episodes(1)
    assert all(episode.reward == episode.length for episode in played)


def test_games_go_on_exactly_from_a_saved_state():
    config = Config(seed=0, num_env=2, env_workers=1)
    original, copy = (make_envs("ALE/Breakout-v5", config) for _ in range(2))
    with closing(original), closing(copy):
        original.reset()
        assert original.config.vectorizer == "native"
        assert play(original, 230)[1]
        assert len(set(original.lengths)) == 2
        assert copy.restore(original.state())
        assert play(copy, 150, seed=1) == play(original, 150, seed=1)
