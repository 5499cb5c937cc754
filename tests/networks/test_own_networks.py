"""The user's own Keras model as the encoder."""

import functools
import sys
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers

import tfppo
from tests.networks.tasks import Duel, Noise, assert_same, box, exchange, tiny

FLAT = functools.partial(Noise, box(3), spaces.Discrete(3))
NESTED = functools.partial(Noise, spaces.Dict(task=spaces.Discrete(2), x=box(3)), box(2))


def sequential():
    return keras.Sequential([layers.Dense(6, "tanh")])


def functional():
    x = keras.Input((3,))
    return keras.Model(x, layers.Dense(6)(x))


def by_key():
    inputs = {"x": keras.Input((3,)), "task": keras.Input((2,))}
    return keras.Model(inputs, layers.Dense(6)(layers.Concatenate()(list(inputs.values()))))


def by_name():
    inputs = [keras.Input((3,), name="observation_x"), keras.Input((2,), name="task")]
    return keras.Model(inputs, layers.Dense(6)(layers.Concatenate()(inputs)))


def from_inputs(inputs):
    return layers.Dense(6)(inputs["observation_x"])


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(6)

    def call(self, x):
        return self.dense(x["observation_x"] if isinstance(x, dict) else x)


CASES = {
    "Sequential": (FLAT, sequential),
    "Sequential of a Dict": (NESTED, sequential),
    "Functional": (FLAT, functional),
    "Functional by key": (NESTED, by_key),
    "Functional by name": (NESTED, by_name),
    "subclassed": (NESTED, Subclassed),
}


def kernels(agent):
    trunks = [trunk for e in agent.policy.experts for trunk in (e.actor, e.critic)]
    return [trunk.encoder.trainable_variables[0] for trunk in trunks]


@pytest.mark.parametrize("instance", [False, True], ids=["factory", "instance"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.quick(
    "Sequential of a Dict-instance", "Functional by name-factory", "subclassed-instance"
)
def test_every_critic_and_expert_trains_a_network_of_its_own(case, instance):
    make, network = CASES[case]
    experts = {"num_experts": 2, "expert_key": "task"} if make is NESTED else {}
    plain = {"normalize_observations": False, "normalize_rewards": False}
    agent = tiny(make, network() if instance else network, **plain, **experts)
    before = [kernel.numpy() for kernel in kernels(agent)]
    after = [kernel.numpy() for kernel in kernels(agent.learn(16))]
    assert len({kernel.tobytes() for kernel in after}) == (4 if experts else 2)
    assert not any(map(np.array_equal, before, after))


def test_by_name_with_memory_compiled_saved_and_exported(tmp_path):
    name = "tests.networks.test_own_networks:from_inputs"
    settings = {"memory_cell": "lstm", "eager": False, "recompute_advantages": False}
    agent = tiny(NESTED, network=name, **settings).learn(16)
    agent.save(tmp_path / "agent")
    tfppo.PPO.load(tmp_path / "agent").export(tmp_path / "1")
    inputs, expected = exchange(agent, NESTED(), 3)
    assert "next_state_0" in expected
    model = tf.saved_model.load(str(tmp_path / "1"))
    assert_same(model.signatures["serving_default"](**inputs), expected)


def test_an_instance_is_trained_in_place():
    network = functional()
    before = network.get_weights()[0]
    tiny(FLAT, network).learn(16)
    assert not np.array_equal(network.get_weights()[0], before)


def test_each_policy_of_a_game_gets_its_own_copy_of_an_instance():
    agent = tiny(Duel, sequential())
    networks = [policy.experts[0].actor.encoder.network for policy in agent.policies.values()]
    assert [network.weights[0].shape[0] for network in networks] == [2, 3]


@pytest.mark.parametrize("make", [functional, sequential, Subclassed])
@pytest.mark.quick("functional", "Subclassed")
def test_copies_keep_pretrained_weights_and_frozen_ones_stay(make):
    network = make()
    network(np.zeros((1, 3), "f4"))
    network.trainable = False
    critic = tiny(FLAT, network).learn(16).policy.experts[0].critic
    assert critic.encoder.network is not network
    np.testing.assert_array_equal(critic.encoder.get_weights()[0], network.get_weights()[0])


def test_a_regulariser_counts_once_whatever_the_microbatch():
    def gradient(regularizer, **settings):
        network = functools.partial(layers.Dense, 4, kernel_regularizer=regularizer)
        agent = tiny(FLAT, lambda: network(), max_grad_norm=None, **settings)
        agent.collector.collect(16)
        kernel = kernels(agent)[0]
        place = [each is kernel for each in agent.policy.trainable_variables].index(True)
        return agent.learner.gradient()[0][place].numpy(), kernel.numpy()

    plain, kernel = gradient(None)
    penalised, _ = gradient(keras.regularizers.L2(0.25), microbatch_size=3)
    np.testing.assert_allclose(penalised - plain, 0.5 * kernel, atol=1e-5)


@pytest.mark.parametrize("layer", [layers.Dropout(0.5), layers.BatchNormalization()], ids=type)
@pytest.mark.quick("Dropout")
@pytest.mark.filterwarnings("error:.*microbatch_size")
def test_dropout_and_batch_normalisation_do_not_disturb_acting(layer):
    agent = tiny(NESTED, keras.Sequential([layers.Dense(4), layer])).learn(16)
    first, second = (exchange(agent, NESTED(), 4)[1] for _ in range(2))
    assert_same(first, second)


def two_outputs():
    x = keras.Input((3,))
    return keras.Model(x, [layers.Dense(3)(x), layers.Dense(1)(x)])


class Unconfigurable(layers.Dense):
    def __init__(self, width):
        super().__init__(width)


@pytest.mark.parametrize(
    ("make", "network", "message"),
    [
        (FLAT, two_outputs, "one tensor of features"),
        (FLAT, lambda: 3, "must return a Keras model"),
        (FLAT, lambda width, depth: None, "without width, depth"),
        (NESTED, functional, r"failed on its inputs, observation_task \[2\], observation_x \[3\]"),
        (FLAT, by_key, "input called task. Name each after one of observation"),
        (FLAT, Unconfigurable(3), "Pass a function that returns a new network"),
    ],
)
def test_a_network_that_cannot_work_is_explained(make, network, message):
    with pytest.raises(tfppo.UsageError, match=message):
        tiny(make, network)


def test_a_modules_name_means_nothing(monkeypatch):
    def seen(module):
        def make(x):
            shapes.append(x.shape)
            return keras.layers.Flatten()(x)

        shapes = []
        monkeypatch.setitem(sys.modules, module, types.SimpleNamespace(make=make))
        tiny(functools.partial(Noise, box(2, 5, 5), box(1)), network=f"{module}:make")
        return shapes[0]

    assert seen("cnn_nets") == seen("nets") == (None, 2, 5, 5)
