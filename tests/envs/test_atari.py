"""Atari by every vectorizer, and EnvPool."""

from contextlib import closing

import numpy as np
import pytest

from tests.envs.toys import play
from tfppo import Config, make_envs

VECTORIZERS = ["native", "sync", "envpool"]


def opened(env, **settings):
    pool = make_envs(env, Config(seed=0, num_env=1, **settings))
    pool.reset()
    return closing(pool)


@pytest.mark.parametrize("vectorizer", VECTORIZERS)
def test_lives_end_traces_while_episodes_and_scores_stay_those_of_the_game(vectorizer):
    with opened("ALE/SpaceInvaders-v5", vectorizer=vectorizer) as pool:
        frame, rng = pool.frames["policy"], np.random.default_rng(0)
        assert frame.inputs["observation"].shape == (1, 4, 84, 84)
        assert (frame.inputs["observation"].dtype, pool.config.network) == (np.uint8, "cnn")
        rewards, deaths, episodes = [], 0, []
        while not episodes:
            frame.action["action"][:] = rng.integers(6)
            episodes = pool.step()
            rewards.append(frame.reward[0])
            deaths += frame.terminated[0]
    assert deaths == 3
    assert (episodes[0].reward, episodes[0].length) == (sum(rewards), len(rewards))
    assert min(filter(None, rewards)) >= 5  # The least that an invader is worth.


@pytest.mark.parametrize("vectorizer", ["native", "sync"])
def test_the_frame_limit_is_a_truncation_with_a_final_observation(vectorizer):
    limit = {"max_num_frames_per_episode": 200}
    with opened("PongNoFrameskip-v4", vectorizer=vectorizer, env_kwargs=limit) as pool:
        frame, episodes = pool.frames["policy"], []
        while not episodes:
            before = frame.inputs["observation"].copy()
            episodes = pool.step()
    assert 40 <= episodes[0].length <= 50
    assert (frame.ended[0], frame.terminated[0]) == (True, False)
    np.testing.assert_array_equal(frame.final["observation"][:, :3], before[:, 1:])
    assert not frame.inputs["observation"][:, :2].any()  # A new game's stack begins with zeros.


def test_the_preset_takes_ales_vector_environment_only_where_it_applies():
    for settings, expected in [({}, "native"), ({"env_kwargs": {"difficulty": 1}}, "sync")]:
        with opened("ALE/Pong-v5", **settings) as pool:
            assert pool.config.vectorizer == expected


def test_envpool_follows_the_seed_and_counts_no_reset_step():
    def episodes(seed):
        with closing(make_envs("CartPole-v1", Config(seed=seed, vectorizer="envpool"))) as pool:
            pool.reset()
            return play(pool, 60)[1]

    played = episodes(0)
    assert played == episodes(0) != episodes(1)
    assert all(episode.reward == episode.length for episode in played)
