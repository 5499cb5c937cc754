"""Rollouts of one agent: their rows at endings, at boundaries and from every kind of source."""

import itertools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper

import tfppo
from tests.envs.toys import Copied, Counter, Faulty, Walk
from tfppo import Config, EnvError, UsageError

PLAIN = Config(preset="ppo2", vectorizer="sync", seed=0, eager=True, nminibatches=1, progress=False)


def collector_for(env, **settings):
    pool = tfppo.make_envs(env, PLAIN.replace(**settings))
    policy = tfppo.Policy(pool.spec, pool.config)
    return tfppo.Collector(pool, policy), policy


def lane(collector, key, index=0):
    buffer = collector.buffer
    return np.squeeze(buffer[key].numpy()[buffer.valid()[:, index], index]).tolist()


def seen(collector, index=0):
    return lane(collector, "observation/observation", index)


def value_of(policy, observation):
    return float(policy(np.float32([observation])).value[0])


class Unruly(SyncVectorEnv):
    """A vector environment that tfppo knows nothing special about."""


def counters():
    return [lambda: Copied(Counter(3)), lambda: Copied(Counter(2))]


VECTORS = {
    "plain": lambda mode: SyncVectorEnv([Counter, lambda: Counter(2)], autoreset_mode=mode),
    "wrapped": lambda mode: VectorWrapper(SyncVectorEnv(counters(), autoreset_mode=mode)),
    "subclass": lambda mode: Unruly(counters(), autoreset_mode=mode, copy=False),
    "async": lambda mode: AsyncVectorEnv(counters(), autoreset_mode=mode, context="forkserver"),
}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", VECTORS)
@pytest.mark.quick(
    "plain-AutoresetMode.NEXT_STEP",
    "wrapped-AutoresetMode.NEXT_STEP",
    "wrapped-AutoresetMode.DISABLED",
    "async-AutoresetMode.SAME_STEP",
)
def test_every_autoreset_mode_gives_the_same_transitions(kind, mode):
    envs = VECTORS[kind](mode)
    collector, policy = collector_for(envs, nsteps=7, extra_keys="cost", info_keys="cost")
    keys = ("observation/observation", "reward", "cost", "first", "terminated", "next_value")
    rows, episodes, timesteps = [[], []], [], 0
    for steps in (4, 14, 6):
        collector.collect(steps)
        assert steps <= collector.timesteps == collector.buffer.valid().sum() < steps + 2
        episodes, timesteps = episodes + collector.episodes, timesteps + collector.timesteps
        for index in range(2):
            rows[index] += zip(
                *(np.ravel(lane(collector, key, index)) for key in keys), strict=True
            )
    assert timesteps == sum(envs.unwrapped.call("steps"))
    for index, length in enumerate((3, 2)):
        for i, row in enumerate(rows[index]):
            episode, t = divmod(i, length)
            dies = t + 1 == length and episode % 2 == 1
            following = 0 if dies else value_of(policy, [t + 1])
            assert row == pytest.approx((t, t + 1, 10 * (t + 1), t == 0, dies, following), abs=1e-6)
    assert {(e.env, e.reward, e.length, e.info["cost"]) for e in episodes} == {
        (0, 6, 3, 30),
        (1, 3, 2, 20),
    }
    collector.collect(num_episodes=3)
    assert (seen(collector, 0), seen(collector, 1)) == ([0, 1, 2] * 2, [0, 1])
    assert collector.timesteps == 8
    collector.envs.close()


def test_a_native_vector_environments_reset_steps_are_no_rows():
    collector, _ = collector_for("CartPole-v1", vectorizer="native", num_env=3, nsteps=100)
    collector.collect(300)
    assert 300 <= collector.timesteps == collector.buffer.valid().sum()
    assert collector.buffer.summary("reward")["reward"]["min"] == 1  # A reset step pays 0.
    assert len(collector.episodes) > 5
    assert all(episode.reward == episode.length for episode in collector.episodes)


def test_the_first_return_of_five_ones_is_4_0951():
    def ones():
        return gymnasium.wrappers.TransformReward(Counter(5, "terminated"), lambda _: 1.0)

    collector, _ = collector_for(ones, nsteps=5, gamma=0.9, advantage="returns")
    assert float(collector.collect(5).extras["target"][0, 0]) == pytest.approx(4.0951)


def test_the_value_of_endless_ones_tends_to_10_despite_a_time_limit():
    def ones():
        env = gymnasium.wrappers.TransformReward(Counter(5, "truncated"), lambda _: 1.0)
        return gymnasium.wrappers.TransformObservation(env, np.ones_like, env.observation_space)

    settings = {"gamma": 0.9, "lr": 0.01, "noptepochs": 20, "clip_value": False}
    config = PLAIN.replace(nsteps=10, eager=False, xla=False, **settings)
    with tfppo.PPO(ones, config) as agent:
        assert value_of(agent.learn(500).policy, [1]) == pytest.approx(10, abs=0.1)


def test_a_truncated_episode_bootstraps_and_ignores_the_next():
    def zeros_then_1000():
        env = Counter(2, "truncated")
        return gymnasium.wrappers.TransformReward(env, lambda _: 1000.0 * (env.steps > 2))

    collector, policy = collector_for(zeros_then_1000, nsteps=4, gamma=0.9, lam=1)
    collector.collect(4)
    final = value_of(policy, [2])
    assert abs(final) > 0.01
    assert lane(collector, "target")[:2] == pytest.approx([0.81 * final, 0.9 * final], abs=1e-6)


def test_episodes_carry_over_between_calls_and_estimation_can_wait():
    collector, _ = collector_for(Counter, nsteps=4)
    collector.collect(num_timesteps=4, estimate=False)
    assert (seen(collector), lane(collector, "advantage")) == ([0, 1, 2, 0], [0] * 4)
    collector.collect(num_timesteps=2, estimate=False)
    collector.buffer.write("reward", [[5], [7]])
    collector.estimate()
    assert seen(collector) == [1, 2]
    assert lane(collector, "target")[1] == pytest.approx(7)
    assert [episode.length for episode in collector.episodes] == [3]


def test_each_copy_has_a_quota_of_whole_episodes_of_any_length():
    lengths = iter([1, 700])
    settings = {"num_env": 2, "nepisodes": 4, "eager": False, "xla": False}  # For so many steps.
    collector, _ = collector_for(lambda: Counter(next(lengths)), **settings)
    collector.collect(num_timesteps=2)
    collector.collect(num_episodes=4)
    assert sorted(episode.length for episode in collector.episodes) == [1, 1, 700, 700]
    assert (seen(collector, 0), seen(collector, 1)) == ([0, 0], [*range(700)] * 2)
    assert collector.timesteps == 1402


def test_an_episode_that_never_ends_meets_a_stated_limit():
    collector, _ = collector_for(lambda: Counter(10**9), nepisodes=1, episode_limit=50)
    with pytest.raises(EnvError, match=r"not ended after 50 steps.*episode_limit"):
        collector.collect(num_episodes=1)


@pytest.mark.parametrize(
    ("amounts", "message"),
    [
        ({}, "exactly one"),
        ({"num_timesteps": 4, "num_episodes": 1}, "exactly one"),
        ({"num_episodes": 0}, "at least 1"),
        ({"num_timesteps": 1e13}, "GB of memory"),
    ],
)
def test_a_wrong_amount_is_refused_and_does_no_harm(amounts, message):
    collector, _ = collector_for(Counter, nsteps=4)
    with pytest.raises(UsageError, match=message):
        collector.collect(**amounts)
    collector.collect(3)
    assert seen(collector) == [0, 1, 2]


def test_stacked_frames_start_anew_and_end_with_the_final_observation():
    collector, policy = collector_for(Counter, nsteps=4, frame_stack=3)
    collector.collect(4)
    assert seen(collector) == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [0, 0, 0]]
    expected = value_of(policy, [[1], [2], [3]])
    assert lane(collector, "next_value")[2] == pytest.approx(expected, abs=1e-6)


def test_rewards_are_clipped_and_scaled_for_training_only():
    collector, _ = collector_for(Counter, nsteps=3, clip_rewards=True, reward_scale=0.5)
    collector.collect(3)
    assert (lane(collector, "reward"), collector.episodes[0].reward) == ([0.5] * 3, 6)


def test_a_rollout_staged_in_many_blocks_equals_one_staged_whole(monkeypatch):
    def collected():
        collector, _ = collector_for(Walk, num_env=3, nsteps=50)
        collector.collect(150)
        return {key: collector.buffer[key].numpy() for key in collector.buffer}

    whole = collected()
    monkeypatch.setattr("tfppo.rollouts.writer._STAGE_BYTES", 100)
    for key, values in collected().items():
        np.testing.assert_allclose(values, whole[key], atol=1e-6, err_msg=key)


def test_extra_keys_reach_a_custom_estimator_on_the_compiled_path():
    def estimator(rollout):
        pair = tf.cast(rollout.extras["pair"], tf.float32)
        return rollout.extras["cost"] + pair[..., 1], rollout.reward + rollout.extras["absent"]

    config = PLAIN.replace(nsteps=4, eager=False, extra_keys="cost,pair:2:int64,absent")
    with tfppo.PPO(Counter, config, advantage=estimator) as agent:
        agent.learn(4)
    assert lane(agent.collector, "advantage") == [9, 18, 27, 9]
    assert lane(agent.collector, "target") == [1, 2, 3, 1]


@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_nan_leaves_the_weights_and_normalisers_untouched(field):
    class Late(gymnasium.ActionWrapper):
        def __init__(self, index):
            super().__init__(Faulty(field))
            self.index = index

        def action(self, action):
            return int(self.index == 2 and self.env.steps == 49)

    indices = itertools.count()
    settings = {"normalize_observations": True, "normalize_rewards": True, "noptepochs": 1}
    agent = tfppo.PPO(lambda: Late(next(indices)), PLAIN.replace(num_env=4, nsteps=20, **settings))
    before = agent.learn(80).policy.get_weights()
    with pytest.raises(EnvError, match=f"Environment 2 returned NaN in its {field} at step 50 "):
        agent.learn(80)
    for old, new in zip(before, agent.policy.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)
