"""The ResNet and bfloat16."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfppo
from tests.networks.tasks import box, seeing, tiny
from tests.ppo.test_microbatching import assert_same
from tests.ppo.toys import flat, parts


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
    dense = layers.Dense(4)
    tiny("CartPole-v1", dense, precision="float32")
    assert dense.compute_dtype == "float32"
    global_policy("mixed_float16")
    with pytest.raises(tfppo.UsageError, match="mixed_float16"):
        tiny("CartPole-v1")
