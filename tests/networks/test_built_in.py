"""The options of the built-in network: normalised layers, the critic's widths and one-hot grids."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.networks.tasks import Noise, assert_same, box, exchange, tiny
from tfppo.envs.spec import Spec

TWO = spaces.Discrete(2)
GRID = box(3, 3, 2, low=0, high=255, dtype=np.uint8)


def expert(network=None, **settings):
    return tfppo.Policy(Spec(box(3), TWO), tfppo.Config(seed=0, **settings), network).experts[0]


def kernels(trunk):
    return [tuple(v.shape) for v in trunk.encoder.variables if v.name == "kernel"]


def test_a_normalised_layer_equals_keras_layer_normalisation():
    (layer,) = expert(layer_norm=True, hidden_sizes=[5], activation="elu").actor.encoder.hidden
    rng = np.random.default_rng(0)
    layer.set_weights([rng.normal(1, size=weight.shape) for weight in layer.weights])
    x, normalise = tf.constant(rng.normal(size=(4, 3)), tf.float32), keras.ops.layer_normalization
    with tf.GradientTape(persistent=True) as tape:
        ours = layer(x)
        theirs = tf.nn.elu(normalise(x @ layer.kernel + layer.bias, epsilon=1e-5))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    for weight in layer.weights:
        gradients = tape.gradient(ours, weight), tape.gradient(theirs, weight)
        np.testing.assert_allclose(*gradients, atol=1e-4)


@pytest.mark.parametrize("network", [None, lambda: keras.layers.Dense(4)], ids=["ours", "own"])
def test_the_critic_has_its_own_widths(network):
    made = expert(network, hidden_sizes=[4], critic_sizes=[7, 6])
    assert (kernels(made.actor), kernels(made.critic)) == ([(3, 4)], [(3, 7), (7, 6)])


@pytest.mark.parametrize("other", [{"value_network": "shared"}, {"critic_network": "a:b"}])
def test_widths_for_a_critic_that_is_not_there_are_refused(other):
    with pytest.raises(tfppo.UsageError, match="critic_sizes"):
        tiny("CartPole-v1", critic_sizes=[4], **other)


def on_a_grid(policy=None, **settings):
    config = tfppo.Config(num_env=1, **settings)
    tfppo.PPO(functools.partial(Noise, GRID, TWO), config, policy=policy).close()


@pytest.mark.parametrize(
    ("own", "settings", "unused"),
    [
        (True, {"layer_norm": True, "num_hidden": 5}, ["layer_norm", "num_hidden"]),
        (True, {"layer_norm": True, "num_hidden": 5, "critic_sizes": [4]}, ["num_hidden"]),
        (True, {"preset": "mujoco", "num_hidden": 192, "activation": "tanh"}, []),
        (False, {"network": "cnn", "activation": "elu"}, ["activation"]),
        (False, {"network": "cnn", "activation": "elu", "hidden_sizes": [4]}, []),
        (False, {"hidden_sizes": [4], "num_layers": 3}, ["num_layers"]),
        (False, {"num_layers": 0}, []),
    ],
)
def test_a_setting_that_shapes_nothing_is_named(own, settings, unused, recwarn):
    network = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(4)]) if own else None
    on_a_grid(network, **settings)
    messages = [str(each.message) for each in recwarn]
    assert [text.split("`")[1] for text in messages if "has no effect" in text] == unused


def test_categories_without_a_raw_grid_are_refused():
    with pytest.raises(tfppo.UsageError, match="`one_hot_size` needs"):
        on_a_grid(one_hot_size=4)


@pytest.mark.parametrize(("size", "shape"), [(5, (2000, 5)), (None, (2000, 64))])
def test_a_large_category_is_embedded_in_the_width_that_is_set(size, shape):
    made = tfppo.Policy(Spec(spaces.Discrete(2000), TWO), tfppo.Config(embedding_size=size))
    assert made.weights[0].shape == shape


@pytest.mark.parametrize(("images", "shape"), [(False, (2, 5, 5)), (True, (5, 5, 2))])
def test_a_small_grid_is_a_picture_on_request(images, shape):
    config = tfppo.Config(grids_as_images=images)
    made = tfppo.Policy(Spec(box(2, 5, 5), TWO), config, keras.layers.Flatten)
    assert made.prepare(made.examples(1))["observation"].shape[1:] == shape


def test_numbers_in_a_grid_are_categories_and_large_ones_share_the_last():
    agent = tiny(functools.partial(Noise, GRID, TWO), raw_inputs="observation", one_hot_size=4)
    assert kernels(agent.policy.experts[0].actor) == [(3 * 3 * 2 * 4, 8)]
    grids = np.arange(6, dtype=np.uint8)[:, None, None, None] + np.zeros(GRID.shape, np.uint8)
    values = agent.policy(grids).value.numpy()
    assert len(set(values[:4].round(4))) == 4
    np.testing.assert_allclose(values[4:], values[3], atol=1e-6)


@pytest.mark.parametrize("network", ["mlp", "cnn"])
@pytest.mark.quick("cnn")
def test_together_they_train_reload_and_export(network, tmp_path):
    make = functools.partial(Noise, GRID, TWO)
    options = {"layer_norm": True, "critic_sizes": [5], "one_hot_size": 200}
    agent = tiny(make, network=network, raw_inputs="observation", **options).learn(16)
    agent.save(tmp_path / "agent")
    tfppo.PPO.load(tmp_path / "agent", make).export(tmp_path / "1")
    model = tf.saved_model.load(str(tmp_path / "1"))
    inputs, expected = exchange(agent, make(), 7)
    tensors = {name: tf.constant(values) for name, values in inputs.items()}
    assert_same(model.signatures["serving_default"](**tensors), expected)
