"""Dropout and noise are exact, and any other dependence on chance or on other rows is refused."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers

import tfppo
from tests.networks.tasks import box
from tests.ppo.test_microbatching import assert_same
from tests.ppo.toys import drift, parts
from tfppo.config import stored
from tfppo.envs.spec import Spec
from tfppo.networks.row_noise import RowNoise


def noisy(x):
    x = layers.Dropout(0.3)(layers.BatchNormalization()(layers.Dense(12)(x)))
    x = layers.SpatialDropout1D(0.3)(layers.Reshape((3, 4))(layers.GaussianNoise(0.3)(x)))
    return layers.Attention(dropout=0.3)([x, layers.MultiHeadAttention(2, 2, dropout=0.3)(x, x)])


@pytest.mark.parametrize("env", ["CartPole-v1", "tensor/CartPole-v1"])
@pytest.mark.quick("CartPole-v1")
def test_dropout_and_batch_normalisation_are_exact_and_silent(env):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        collector, learner = parts(env, noisy, nsteps=4, eager=False, xla=False, policy_gain=1)
    eager = tfppo.Learner(collector, collector.config.replace(eager=True))
    assert eager.gradient()[1]["loss/approxkl"] < 1e-10
    inputs = {key: x[0] for key, x in collector.buffer.rollout().observation.items()}
    dropped = learner.policy.forward(inputs, []).value
    assert np.abs(dropped - learner.policy(inputs["observation"]).value).min() > 1e-4
    np.testing.assert_allclose(dropped, collector.buffer["value"][0], atol=1e-5)
    drift(learner.policy)
    assert_same(collector, eager.gradient(), microbatch_size=5, eager=True)


def test_masks_have_the_rate_and_are_independent():
    noise = RowNoise(tf.range(2000), "actor")
    masks = np.concatenate([noise.dropout(tf.ones((2000, 20)), 0.25) for _ in range(2)], axis=1)
    assert set(masks.ravel()) == {0, np.float32(4 / 3)}
    assert masks.mean(axis=0) == pytest.approx(1, abs=0.06)
    assert np.abs(np.corrcoef(masks.T) - np.eye(40)).max() < 0.1


class Late(keras.Layer):
    """Applies a layer after the memory."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def build(self, input_shape):
        pass

    def call(self, x):
        return x

    def after_memory(self, outputs):
        return {"features": self.layer(outputs["features"])}


def test_dropout_after_the_memory_is_applied_and_exact():
    settings = {"memory_cell": "gru", "nsteps": 4, "policy_gain": 1}
    collector, learner = parts("CartPole-v1", lambda: Late(layers.Dropout(0.5)), **settings)
    inputs = {key: x[0] for key, x in collector.buffer.rollout().observation.items()}
    features = learner.policy.forward(inputs, [tf.zeros((4, 5))]).features
    assert 0.2 < np.mean(features == 0) < 0.8
    assert learner.gradient()[1]["loss/approxkl"] < 1e-10
    drift(learner.policy)
    assert_same(collector, learner.gradient(), microbatch_size=4)


def centre(x):
    return x - tf.reduce_mean(x, axis=0)


def behind_a_shut_gate(x):
    return x + layers.Dense(4, kernel_initializer="zeros")(layers.Lambda(centre)(x))


def of(function):
    return lambda: layers.Lambda(function, output_shape=lambda shape: shape)


class RarelySkipped(keras.Layer):
    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator(0)

    def call(self, x):
        return x * tf.cast(keras.random.uniform((), seed=self.seeds) > 1e-6, tf.float32)


CHANCE = np.random.default_rng(0)
INEXACT = {
    "rare draw for all rows": RarelySkipped,
    "batch mean": of(centre),
    "faint batch mean": of(lambda x: x + 1e-3 * centre(x)),
    "batch size": of(lambda x: x / x.shape[0]),
    "shut gate": behind_a_shut_gate,
    "tf dropout": of(lambda x: tf.nn.dropout(x, 0.5)),
    "rare tf dropout": of(lambda x: tf.nn.dropout(x, 1e-6)),
    "numpy": of(lambda x: x + CHANCE.random()),
    "after the memory": lambda: Late(of(centre)()),
}


def policy(network, **settings):
    return tfppo.Policy(Spec(box(4), spaces.Discrete(2)), tfppo.Config(**settings), network)


@pytest.mark.parametrize("case", INEXACT)
def test_what_is_truly_inexact_is_refused(case):
    with pytest.raises(tfppo.UsageError, match="would vary with `microbatch_size`"):
        policy(INEXACT[case])


@pytest.mark.parametrize("settings", [{"exact_layers": False}, {"legacy_networks": True}], ids=str)
def test_it_runs_on_request_and_in_a_stored_run(settings):
    x = np.float32([[1, 2, 3, 4], [3, 2, 1, 0]])
    features = policy(of(centre), **settings).forward({"observation": x}, []).features
    np.testing.assert_array_equal(features, [[-1, 0, 1, 2], [1, 0, -1, -2]])


def test_trying_a_network_leaves_its_weights_alone():
    network = layers.Dense(3, kernel_initializer="zeros")
    policy(network)
    assert not any(weight.any() for weight in network.get_weights())


def test_a_run_that_predates_these_settings_keeps_its_behaviour():
    old = stored.completed({"env": "CartPole-v1"})
    assert old.legacy_networks
    assert not (old.exact_layers or old.integer_inputs or old.embedding_size)
