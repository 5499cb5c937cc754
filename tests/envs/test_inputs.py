"""The settings that say which inputs go where, and what is logged of `info`."""

import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests import playground
from tests.networks.tasks import Noise, box, tiny
from tests.playground import STEPS, Walk

SENSORS = spaces.Dict(joints=box(3), friction=box(1))


class WithState(Noise):
    def state(self):
        return self.np_random.normal(size=5)


@pytest.mark.parametrize(
    ("seen", "settings", "hidden"),
    [
        (SENSORS, {"critic_inputs": "friction"}, "observation_friction"),
        (box(3), {"input_keys": "wind", "critic_inputs": "wind"}, "info_wind"),
        (box(3), {"critic_inputs": "state"}, "critic_state"),
    ],
)
@pytest.mark.quick("seen0-settings0-observation_friction", "seen2-settings2-critic_state")
def test_only_the_critic_reads_its_inputs(seen, settings, hidden, tmp_path):
    agent = tiny(functools.partial(WithState, seen, box(2)), **settings).learn(16)
    inputs = agent.policy.examples(4)
    one, other = agent.policy(inputs), agent.policy(inputs | {hidden: inputs[hidden] + 1})
    np.testing.assert_equal(one.parameters["mean"].numpy(), other.parameters["mean"].numpy())
    assert (one.value != other.value).numpy().all()

    agent.export(tmp_path / "1")
    model = tf.saved_model.load(str(tmp_path / "1"))
    served = model.signatures["serving_default"](observation=inputs["observation"])
    np.testing.assert_allclose(served["action"], agent.act(inputs["observation"])[0], atol=1e-6)
    assert agent.evaluate(2).mean_length > 0


def test_a_raw_input_arrives_as_it_is_and_a_dropped_one_may_be_anything():
    def network(ids):
        assert ids.dtype == "int64"
        return keras.layers.Embedding(50, 2)(ids)

    seen = spaces.Dict(ids=spaces.MultiDiscrete([50] * 3), mission=spaces.Text(5))
    env = functools.partial(Noise, seen, box(1))
    agent = tiny(env, network, raw_inputs="ids", drop_inputs="mission").learn(16)
    assert agent.act([[1, 2, 49]])[0].shape == (1, 1)
    with pytest.raises(tfppo.UsageError, match="`drop_inputs='mission'`"):
        tiny(env)


@pytest.mark.parametrize("setting", ["critic_inputs", "raw_inputs", "drop_inputs"])
def test_a_misspelt_input_gets_the_nearest(setting):
    with pytest.raises(tfppo.UsageError, match="Did you mean friction"):
        tiny(functools.partial(Noise, SENSORS, box(1)), **{setting: "fricton"})


class Reporting(Walk):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"a": self.steps, "b": self.steps, "c": {"d": self.steps}}


def test_info_keys_take_the_last_value_the_sum_or_the_mean():
    config = playground.tiny(info_keys="a,b:sum,c/d:mean")
    (row,) = tfppo.PPO(Reporting, config).learn(STEPS).history
    assert [row[f"info/{key}"] for key in ("a", "b", "c/d")] == [7, 28, 4]


@pytest.mark.parametrize(("env", "eager"), [(Walk, True), ("tensor/Pendulum-v1", False)])
def test_one_time_limit_holds_in_training_and_evaluation(env, eager):
    config = playground.tiny(max_episode_steps=4, eager=eager, xla=False)
    agent = tfppo.PPO(env, config).learn(STEPS)
    assert agent.history[0]["eplenmean"] == agent.evaluate(2).mean_length == 4
    assert not agent.buffer.read("terminated").numpy().any()


def test_eval_env_kwargs_change_only_the_evaluation():
    kwargs = {"env_kwargs": {"max_episode_steps": 3}, "eval_env_kwargs": {"max_episode_steps": 5}}
    agent = tfppo.PPO("Pendulum-v1", playground.tiny(**kwargs)).learn(STEPS)
    assert (agent.history[0]["eplenmean"], agent.evaluate(1).mean_length) == (3, 5)


def test_a_policy_keeps_the_bounds_that_it_was_made_for(tmp_path):
    def env(high):
        return functools.partial(Noise, box(3, low=0, high=high, dtype=np.uint8), box(1))

    agent, seen = tiny(env(255)), np.uint8([[1, 5, 9]])
    agent.save(tmp_path / "agent")
    loaded = tfppo.PPO.load(tmp_path / "agent", env(10))
    np.testing.assert_equal(loaded.act(seen)[0], agent.act(seen)[0])


def test_an_agent_acts_and_exports_where_its_id_is_unknown(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        spec = gymnasium.envs.registration.EnvSpec("Gone-v0", Walk)
        patch.setitem(gymnasium.registry, "Gone-v0", spec)
        (agent := tiny("Gone-v0")).save(tmp_path / "agent")
    loaded, seen = tfppo.PPO.load(tmp_path / "agent"), np.eye(2)
    np.testing.assert_equal(loaded.act(seen)[0], agent.act(seen)[0])
    loaded.export(tmp_path / "1")
    with pytest.raises(tfppo.UsageError, match=r"no environment.*Gone-v0"):
        loaded.learn(1)


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("MiniGrid-DoorKey-5x5-v0", "minigrid"),
        ("MinAtar/Breakout-v1", "minatar"),
        ("popgym-RepeatPreviousEasy-v0", "popgym"),
        ("dm_control/cartpole-balance-v0", "dm_control"),
        ("highway-fast-v0", "highway"),
    ],
)
def test_a_suite_trains_by_its_own_id(env, preset):
    if preset == "dm_control":
        pytest.importorskip("dm_control")
    with tiny(env, num_env=1, nsteps=2) as agent:
        assert agent.config.preset == preset and not agent.config.convolves
        assert np.isfinite(agent.learn(2).history[0]["loss/policy_loss"])
