import keras
import numpy as np
import pytest
import tensorflow as tf

from tfppo.networks.memory.cells import CELLS
from tfppo.networks.memory.recurrent import RecurrentCore

TIME, LANES, FEATURES, UNITS = 6, 3, 4, 5


def keras_twin(kind, layer):
    """Keras' own cell with the same weights, as a function of our one state tensor."""
    kernel, recurrent, bias = layer.get_weights()
    cell = {"lstm": keras.layers.LSTMCell, "gru": keras.layers.GRUCell}[kind](UNITS)
    cell.build((None, FEATURES))
    forget = np.repeat([0, 1, 0, 0], UNITS)
    cell.set_weights(
        [kernel, recurrent, bias + forget if kind == "lstm" else np.stack([bias, 0 * bias])]
    )
    return cell, lambda x, state: tf.concat(cell(x, tf.split(state, layer.states, axis=1))[1], 1)


@pytest.mark.parametrize("kind", CELLS)
@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.quick("True-lstm", "False-gru")
def test_states_and_gradients_equal_those_of_keras_cells(kind, skips):
    rng, layer = np.random.default_rng(0), CELLS[kind](UNITS)
    core = RecurrentCore(layer, FEATURES)
    cell, step = keras_twin(kind, layer)
    x = tf.constant(rng.normal(size=(TIME * LANES, FEATURES)), tf.float32)
    start = tf.constant(rng.normal(size=(LANES, layer.state_size)), tf.float32)
    first = tf.constant(rng.random((TIME, LANES)) < 0.25)
    advance = tf.constant(rng.random((TIME, LANES)) < (0.7 if skips else 1))
    probe = rng.normal(size=(TIME * LANES, layer.state_size))

    def slow():
        state, states = start, []
        for t, rows in enumerate(tf.split(x, TIME)):
            state = tf.where(first[t, :, None], 0.0, state)
            states.append(state := tf.where(advance[t, :, None], step(rows, state), state))
        return tf.concat(states, axis=0)

    def ours():
        return core(x, [start], first, tf.reshape(advance, [-1]) if skips else None)[1][0]

    def with_gradients(run, owner):
        sources = [x, start, owner.kernel.value, owner.recurrent_kernel.value]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            states = run()
            loss = tf.reduce_sum(states * probe)
        return [states, *tape.gradient(loss, sources)]

    compiled = tf.function(lambda: with_gradients(ours, layer), jit_compile=True, autograph=False)
    for got, expected in zip(compiled(), with_gradients(slow, cell), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5)
