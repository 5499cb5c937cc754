"""Our Adam against Keras'."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfppo.ppo.adam import Adam


@pytest.mark.parametrize("weight_decay", [None, 0.1])
def test_its_steps_and_its_state_are_those_of_keras(weight_decay):
    rng = np.random.default_rng(0)
    start, gradients = rng.normal(size=(3, 4)), rng.normal(size=(5, 3, 4)).astype("float32")

    def stepped(kind):
        weights = [keras.Variable(x, dtype="float32") for x in start]
        optimizer = kind(0.1, epsilon=0.01, weight_decay=weight_decay)
        for gradient in gradients:
            optimizer.apply_gradients(zip(tf.unstack(gradient), weights, strict=True))
        return [each.numpy() for each in (*weights, *optimizer.variables)]

    for ours, theirs in zip(stepped(Adam), stepped(keras.optimizers.Adam), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
