"""A user's parts, all at once, in each kind of run. test_cluster.py has them over workers."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.networks.tasks import TINY, Noise, assert_same, box
from tests.parts import own
from tests.playground import assert_same_agents
from tests.ppo.toys import Mortals, flat

HYBRID = spaces.Tuple([spaces.Discrete(3), box(1)])


class SteeringMortals(Mortals):
    def action_space(self, agent):
        return box(1)


RUNS = {
    "masks": (functools.partial(Noise, box(3), HYBRID, "info"), {"chunk_length": 3}),
    "masked experts": (
        functools.partial(Noise, spaces.Dict(seen=box(3), task=spaces.Discrete(2)), HYBRID, "info"),
        {"num_experts": 2, "expert_key": "task", "chunk_length": 3},
    ),
    "mappo": (SteeringMortals, {"network": "mlp", "chunk_length": 2}),
    "tensor": ("tensor/Pendulum-v1", {"eager": False, "xla": False, "recompute_advantages": False}),
}


@pytest.mark.parametrize("kind", RUNS)
@pytest.mark.quick("masked experts", "mappo", "tensor")
def test_own_parts_are_exact_in_microbatches_resume_and_export(kind, tmp_path):
    env, settings = RUNS[kind]
    config = tfppo.Config(**TINY).replace(nsteps=4, num_timesteps=16, lr=0.01, **settings)
    agent = tfppo.PPO(env, config, **own.everything())
    before = flat(agent.policy.loss_layers[0].weights)
    agent.learn(8).save(tmp_path / "half")
    assert not np.array_equal(flat(agent.policy.loss_layers[0].weights), before)
    assert agent.history[-1]["loss/reward_error"] > 0 < agent.history[-1]["loss/activity"]
    assert type(agent.learner.optimizer.cohorts[0].optimizer).__name__ == "RMSprop"

    def gradient(size):
        config = agent.config.replace(microbatch_size=size, eager=True)
        return tfppo.Learner(agent.collector, config).gradient()

    (whole, statistics), (split, split_statistics) = gradient(None), gradient(2)
    assert np.linalg.norm(flat(whole) - flat(split)) < 1e-5 * np.linalg.norm(flat(whole))
    assert split_statistics == pytest.approx(statistics, rel=1e-4, abs=1e-6, nan_ok=True)

    assert_same_agents(tfppo.PPO.load(tmp_path / "half", env).learn(), agent.learn())

    agent.export(tmp_path / "1")
    examples = agent.policy.examples(5)
    inputs = {name: tf.constant(examples[name]) for name in agent.policy.actor_layout}
    expected = {name: x.numpy() for name, x in agent.policy.decide(inputs).outputs.items()}
    model = tf.saved_model.load(str(tmp_path / "1"))
    assert_same(model.signatures["serving_default"](**inputs), expected)


def test_a_term_adds_the_gradient_of_its_mean():
    def gradient(losses):
        config = tfppo.Config(**TINY, max_grad_norm=None)
        agent = tfppo.PPO(functools.partial(Noise, box(3), box(1)), config, losses=losses)
        agent.collector.collect(16)
        return agent, *agent.learner.gradient()

    def size(rows, outputs):
        return {"size": outputs.value**2}

    (_, without, _), (agent, with_term, statistics) = gradient([]), gradient([size])
    with tf.GradientTape() as tape:
        seen = tf.reshape(agent.buffer["observation/observation"], (16, 3))
        mean = tf.reduce_mean(agent.policy(seen).value ** 2)
    variables = [each.value for each in agent.policy.trainable_variables]
    expected = tape.gradient(mean, variables, unconnected_gradients="zero")
    np.testing.assert_allclose(flat(with_term) - flat(without), flat(expected), atol=1e-5)
    assert statistics["loss/size"] == pytest.approx(float(mean), rel=1e-5)


@pytest.mark.parametrize("eager", [True, False])
def test_dropout_in_a_term_drops_its_share_and_is_exact_in_microbatches(eager):
    class Dropping(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dropout = keras.layers.Dropout(0.25)

        def call(self, rows, outputs):
            kept = self.dropout(tf.ones((outputs.value.shape[0], 200)))
            dropped = tf.reduce_mean(tf.cast(kept == 0, tf.float32), axis=1)
            return {"dropped": dropped, "size": kept[:, 0] * outputs.value}

    config = tfppo.Config(**TINY | {"eager": eager})
    agent = tfppo.PPO("CartPole-v1", config, losses=[term := Dropping()])
    agent.collector.collect(16)
    split = agent.config.replace(microbatch_size=3, eager=True)
    gradient, statistics = agent.learner.gradient()
    expected, _ = tfppo.Learner(agent.collector, split, losses=[term]).gradient()
    np.testing.assert_allclose(flat(gradient), flat(expected), atol=1e-6)
    assert statistics["loss/dropped"] == pytest.approx(0.25, abs=0.03)


def test_a_policy_subclass_has_one_distribution_everywhere(tmp_path):
    class NeverZero(tfppo.Policy):
        def distribution(self, parameters, mask=None):
            logits = parameters["logits"] - np.float32([1e4, 0])
            return super().distribution({"logits": logits}, mask)

    config = tfppo.Config(**TINY).replace(eager=False, xla=False, recompute_advantages=False)
    envs = tfppo.make_envs("CartPole-v1", config)
    agent = tfppo.PPO("CartPole-v1", config, policy=NeverZero(envs.spec, envs.config)).learn(16)
    seen = np.random.default_rng(0).normal(size=(20, 4)).astype("f4")
    agent.export(tmp_path / "1")
    model = tf.saved_model.load(str(tmp_path / "1"))
    assert agent.buffer.read("action/discrete").numpy().min() == 1
    assert agent.act(seen, deterministic=False)[0].min() == 1
    assert model.signatures["serving_default"](observation=seen)["action"].numpy().min() == 1


def test_a_recurrent_policy_object_trains_on_whole_sequences():
    envs = tfppo.make_envs("CartPole-v1", tfppo.Config(**TINY, network="gru"))
    policy = tfppo.Policy(envs.spec, envs.config)
    agent = tfppo.PPO("CartPole-v1", tfppo.Config(**TINY), policy=policy)
    agent.collector.collect(16)
    named = tfppo.PPO("CartPole-v1", tfppo.Config(**TINY, network="gru"))
    named.collector.collect(16)
    np.testing.assert_equal(flat(agent.learner.gradient()[0]), flat(named.learner.gradient()[0]))
