import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.ppo.toys import flat
from tfppo.rollouts.tensor_collector import TensorCollector

QUIET = {"seed": 0, "progress": False}


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_step_for_step_against_gymnasium(name):
    theirs, ours = gymnasium.make(name), gymnasium.make(f"tensor/{name}")
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    theirs.reset(seed=0)
    theirs.action_space.seed(0)
    steps = []
    for _ in range(600):
        state, action = np.array(theirs.unwrapped.state), theirs.action_space.sample()
        observation, reward, terminated, truncated, _ = theirs.step(action)
        steps.append((state.astype(np.float32), action, observation, reward, terminated))
        if terminated or truncated:
            theirs.reset()
    states, actions, observations, rewards, endings = map(np.array, zip(*steps, strict=True))
    after, reward, terminated = ours.transition(tf.constant(states), tf.constant(actions), None)
    np.testing.assert_allclose(ours.observe(after), observations, atol=1e-4)
    np.testing.assert_allclose(reward, rewards, atol=1e-4)
    np.testing.assert_array_equal(terminated, endings)
    starts = np.array([theirs.reset()[0] for _ in range(2000)])
    mine = ours.observe(ours.initial(tf.constant([1, 2]), 2000))
    np.testing.assert_allclose(np.std(mine, axis=0), starts.std(axis=0), rtol=0.06)


class Counter(tfppo.TensorEnv):
    """Counts up, is paid the count, and terminates on action 1. Action 2 is never legal."""

    max_episode_steps = 3
    observation_space = spaces.Dict(count=spaces.Box(0, 9, (1,)), action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def __init__(self, poison=-1.0):
        self.poison = poison

    def initial(self, seed, count):
        return {"count": tf.zeros(count)}

    def observe(self, state):
        mask = tf.ones_like(state["count"], tf.int8)[:, None] * [1, 1, 0]
        return {"count": state["count"][:, None], "action_mask": mask}

    def transition(self, state, action, seed):
        count = state["count"] + 1
        return {"count": count}, tf.where(count == self.poison, np.nan, count), action == 1


def test_the_compiled_rollout_is_a_right_one():
    agent = tfppo.PPO(Counter, tfppo.Config(preset="ppo2", num_env=5, nsteps=11, **QUIET))
    assert isinstance(agent.collector, TensorCollector)
    count = np.zeros(5)
    for _ in range(2):
        r, episodes = agent.collector.collect(55), []
        for t in range(11):
            action = r.action["discrete"][t, :, 0].numpy()
            assert (action < 2).all()
            np.testing.assert_array_equal(r.observation["observation"][t, :, 0], count)
            np.testing.assert_array_equal(r.first[t], count == 0)
            count += 1
            ended = (action == 1) | (count == 3)
            following = agent.policy({"count": count[:, None].astype("f4")}).value * (action != 1)
            np.testing.assert_allclose(r.next_value[t], following, atol=1e-5)
            np.testing.assert_array_equal(r.reward[t], count)
            np.testing.assert_array_equal(r.last[t], ended | (t == 10))
            episodes += [(i, n * (n + 1) / 2, n) for i, n in enumerate(count) if ended[i]]
            count[ended] = 0
        assert [(e.env, e.reward, e.length) for e in agent.collector.episodes] == episodes
    agent.collector.collect(num_episodes=7)
    assert len(agent.collector.episodes) == 7


def test_a_nan_is_reported():
    agent = tfppo.PPO(lambda: Counter(poison=1.0), tfppo.Config(xla=False, **QUIET))
    with pytest.raises(tfppo.EnvError, match=r"Environment 0 returned NaN.*reward.*step 1"):
        agent.learn(1)


@pytest.mark.parametrize("entries", [["count"], ["action_mask"], []])
@pytest.mark.parametrize("eager", [False, True])
def test_an_observation_unlike_its_space_is_reported(entries, eager):
    class Forgetful(Counter):
        def observe(self, state):
            whole = super().observe(state)
            return {key: whole[key] for key in entries} or whole["count"]

    with pytest.raises(tfppo.EnvError, match="Environment 0 gave no observation"):
        tfppo.PPO(Forgetful, tfppo.Config(eager=eager, **QUIET)).learn(1)


def test_a_mask_for_fewer_heads_than_its_space_says_is_reported():
    class TwoHeads(Counter):
        action_space = spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(1)])
        observation_space = spaces.Dict(
            count=spaces.Box(0, 9, (1,)), action_mask=spaces.MultiBinary(5)
        )

    with pytest.raises(tfppo.EnvError, match="mask of 3 entries in its observation, not 5"):
        tfppo.PPO(TwoHeads, tfppo.Config(**QUIET))


def test_cartpole_is_learned():
    agent = tfppo.PPO("tensor/CartPole-v1", tfppo.Config(**QUIET)).learn(60_000)
    assert agent.evaluate(3, env="CartPole-v1").mean_return >= 475
    assert agent.evaluate(1).mean_return >= 475


def test_a_recurrent_agent_goes_on_exactly_after_loading(tmp_path):
    config = tfppo.Config(network="gru", nlstm=4, nsteps=8, num_timesteps=256, xla=False, **QUIET)
    config = config.replace(num_layers=0, value_network="shared", recompute_advantages=False)
    agent = tfppo.PPO("tensor/Pendulum-v1", config).learn(128)
    agent.save(tmp_path / "half")
    loaded = tfppo.PPO.load(tmp_path / "half").learn(128)
    np.testing.assert_array_equal(
        flat(loaded.policy.weights), flat(agent.learn(128).policy.weights)
    )


def test_a_single_step_follows_a_changed_attribute():
    env = Counter()
    env.reset(seed=0)
    assert env.step(0)[1] == 1
    env.poison = 2.0
    assert np.isnan(env.step(0)[1])
