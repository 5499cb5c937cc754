"""Tokens, dropout, batch normalisation, the ResNet and bfloat16."""

import functools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers

import tfppo
from tests.networks.tasks import Noise, box, tiny
from tests.ppo.test_microbatching import assert_same
from tests.ppo.toys import drift, flat, parts
from tfppo.config import stored
from tfppo.networks.row_noise import RowNoise

TOKENS = spaces.Box(0, 49, (3,), np.int32)


def seeing(space):
    return functools.partial(Noise, space, spaces.Discrete(3))


def embedding():
    return keras.Sequential([layers.Embedding(50, 4), layers.Flatten()])


class Untyped(keras.Layer):
    def call(self, x):
        return x * 0.5


class OneHot(keras.Layer):
    def call(self, x):
        return tf.one_hot(x, 50)


@pytest.mark.parametrize(
    ("space", "network", "as_integers"),
    [
        (TOKENS, embedding, True),
        (TOKENS, OneHot, True),
        (TOKENS, lambda ids: keras.ops.one_hot(ids, 50), True),
        (spaces.Discrete(50), embedding, True),
        (spaces.Box(0, 49, (3,), np.uint8), lambda ids: layers.Embedding(50, 4)(ids), True),
        (spaces.MultiDiscrete([30000] * 64), lambda: layers.Embedding(30000, 2), True),
        (spaces.Discrete(50), Untyped, False),
        (spaces.Discrete(2000), lambda: keras.Sequential([Untyped()]), False),
        (TOKENS, lambda x: (h := layers.Dense(4)(x)) + layers.Dense(4)(h), False),
        (TOKENS, lambda: keras.Sequential([layers.Dense(4)]), False),
        (TOKENS, lambda x: layers.Dense(4)(x), False),
        (TOKENS, Untyped, False),
    ],
)
def test_integers_reach_a_network_that_can_use_them(space, network, as_integers):
    policy = tiny(seeing(space), network).policy
    ids = np.array([space.sample() for _ in range(4)])
    (prepared,) = policy.prepare({"observation": tf.constant(ids)}).values()
    assert prepared.dtype.is_integer == as_integers
    assert not as_integers or (prepared == ids.reshape(4, -1)).numpy().all()


@pytest.mark.parametrize(
    ("space", "network", "rows"),
    [
        (TOKENS, embedding, 50),
        (spaces.MultiDiscrete([30000] * 16), None, 30000),
        (spaces.MultiDiscrete([2000, 100], start=[5, -3]), None, 2100),
    ],
    ids=["own", "shared", "apart"],
)
def test_an_embedding_learns_the_rows_that_were_used_in_any_microbatch(space, network, rows):
    collector, learner = parts(seeing(space), network, nsteps=4)
    whole = learner.gradient()
    (table,) = (x.numpy() for x in whole[0] if x.shape[0] == rows)
    ids = collector.buffer.read("observation/observation").numpy()
    ids = ids + np.array([-5, 2003]) if rows == 2100 else ids
    np.testing.assert_array_equal(np.flatnonzero(table.any(axis=1)), np.unique(ids))
    assert_same(collector, whole, microbatch_size=5)


def test_integers_that_nothing_looks_up_get_a_warning():
    class Mine(layers.Dense):
        """Not one of Keras' own."""

    with pytest.warns(UserWarning, match="--nointeger_inputs"):
        tiny(seeing(TOKENS), lambda: Mine(4))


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


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        (lambda: layers.Lambda(lambda x: x - tf.reduce_mean(x, axis=0)), {}),
        (lambda: layers.Lambda(lambda x: tf.nn.dropout(x, 0.5)), {}),
        (noisy, {"exact_layers": False}),
    ],
)
def test_what_is_truly_inexact_warns(network, settings):
    with pytest.warns(UserWarning, match="varies with microbatch_size"):
        tiny("CartPole-v1", network, **settings)


def test_a_run_that_predates_these_settings_keeps_its_behaviour():
    old = stored.completed({"env": "CartPole-v1"})
    assert not (old.exact_layers or old.integer_inputs or old.embedding_size)


def test_the_resnet_has_the_weights_of_its_width_and_is_exact():
    env = seeing(box(8, 8, 3, low=0, high=255, dtype=np.uint8))
    collector, learner = parts(env, network="impala", impala_width=0.5, nsteps=2)
    shapes = [tuple(x.shape) for x in learner.policy.weights if len(x.shape) == 4]
    assert shapes == [(3, 3, 3, 8), *[(3, 3, 8, 8)] * 4, (3, 3, 8, 16), *[(3, 3, 16, 16)] * 9]
    assert_same(collector, learner.gradient(), microbatch_size=3)


@pytest.fixture
def global_policy():
    yield keras.mixed_precision.set_global_policy
    keras.mixed_precision.set_global_policy("float32")


@pytest.mark.parametrize(
    "settings",
    [
        {"own_network": lambda x: layers.Dense(8, "tanh")(x), "memory_cell": "gru"},
        {"memory_cell": "transformer", "memory_heads": 1, "memory_window": 2},
        {"env": seeing(box(8, 8, 1)), "network": "impala", "impala_width": 0.25},
    ],
    ids=["own", "transformer", "impala"],
)
def test_bfloat16_gives_nearly_the_gradient_of_float32_in_any_microbatch(settings):
    collector, learner = parts(**settings, nsteps=4, precision="bfloat16")
    gradient, statistics = learner.gradient()
    assert {x.dtype for x in gradient} == {tf.float32} and statistics["loss/approxkl"] < 1e-6
    split = tfppo.Learner(collector, collector.config.replace(microbatch_size=4)).gradient()[0]
    with learner.policy.precision.full():
        full = tfppo.Learner(collector).gradient()[0]
    errors = [
        np.linalg.norm(flat(x) - flat(gradient)) / np.linalg.norm(flat(x)) for x in (split, full)
    ]
    assert errors[0] < 0.01 and 1e-4 < errors[1] < 0.1


def test_keras_global_policy_trains_and_exports_in_float32(global_policy, monkeypatch, tmp_path):
    global_policy("mixed_bfloat16")
    monkeypatch.setattr("tfppo.backend.processor.description", lambda: ["flags : avx512f"])
    config = tfppo.Config(num_env=2, nsteps=4, noptepochs=1, progress=False, seed=0)
    with pytest.warns(UserWarning, match="will not pay"):
        agent = tfppo.PPO("Pendulum-v1", config, policy=lambda x: layers.Dense(8)(x)).learn(8)
    assert agent.config.precision == "bfloat16" and agent.history[0]["loss/grad_norm"] > 0
    agent.export(tmp_path / "1")
    graph = tf.saved_model.load(str(tmp_path / "1")).signatures["value"].graph
    assert "DT_BFLOAT16" not in str(graph.as_graph_def())
    assert not tiny(
        "CartPole-v1", lambda: layers.Dense(4), precision="float32"
    ).policy.precision.is_mixed
    global_policy("mixed_float16")
    with pytest.raises(tfppo.UsageError, match="mixed_float16"):
        tiny("CartPole-v1")
