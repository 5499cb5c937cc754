"""An upgrade that removes a private API of TensorFlow or Keras costs speed, and no correctness."""

import inspect
import sys
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tests.networks.tasks import TINY
from tests.ppo.toys import flat
from tfppo.backend import graphs, private, sharing
from tfppo.backend.programs import Program


def remove(patch, module):
    """Only for new imports: TensorFlow itself has long had it."""
    package, _, name = module.rpartition(".")
    patch.delattr(sys.modules[package], name)
    patch.setitem(sys.modules, module, None)


def test_without_atomic_functions_a_program_runs_unshared(monkeypatch):
    remove(monkeypatch, "tensorflow.python.eager.polymorphic_function.atomic_function")
    before, total = len(sharing._FUNCTIONS), tf.Variable(1.0)
    program = Program(lambda x: total.assign_add(7.25 * x["step"]), xla=lambda: True)
    assert [program({"step": np.float32(2)}) for _ in range(2)] == [15.5, 30]
    assert len(sharing._FUNCTIONS) == before


def test_without_the_registries_an_agent_trains_alike_as_plain_graphs(monkeypatch):
    def trained(**settings):
        agent = tfppo.PPO("CartPole-v1", tfppo.Config(**TINY | settings)).learn(16)
        return agent.config.xla, flat(agent.policy.weights)

    _, expected = trained()
    remove(monkeypatch, "tensorflow.python.framework.kernels")
    monkeypatch.delattr(tf.__internal__, "get_enclosing_xla_context")
    xla, weights = trained(eager=False)
    assert xla is False
    np.testing.assert_allclose(weights, expected, atol=1e-5)


def test_a_call_that_cannot_be_looked_into_keeps_a_program_from_xla(monkeypatch):
    inner = tf.function(lambda: tf.ones(2), autograph=False)
    assert graphs.suits_xla(inner)
    hidden = private.called_graphs
    monkeypatch.setattr(private, "called_graphs", lambda graph: hidden(types.SimpleNamespace()))
    assert not graphs.suits_xla(inner)


def test_without_its_flat_call_a_function_is_called_as_it_is():
    assert private.flat_caller(abs)(-2) == 2


def test_sublayers_are_also_found_by_their_attributes(monkeypatch):
    model = keras.Sequential([keras.layers.RNN(keras.layers.GRUCell(2)), keras.layers.Dense(1)])
    expected = private.sublayers(model)
    monkeypatch.delattr(keras.Layer, "_flatten_layers")
    assert set(private.sublayers(model)) == set(expected)


def test_without_keras_random_functions_dropout_is_refused(monkeypatch):
    for name in ("dropout", "normal", "uniform"):
        function = getattr(keras.src.backend.random, name)
        monkeypatch.setattr(keras.src.backend.random, name, inspect.unwrap(function))
    with monkeypatch.context() as patch:  # Only briefly, since Keras itself may import it later.
        patch.setitem(sys.modules, "keras.src.backend", None)
        private._route_random_functions.__wrapped__()
    monkeypatch.setattr(private, "_route_random_functions", lambda: None)
    with pytest.raises(tfppo.UsageError, match="chance"):
        tfppo.PPO("CartPole-v1", tfppo.Config(**TINY), policy=lambda: keras.layers.Dropout(0.5))
