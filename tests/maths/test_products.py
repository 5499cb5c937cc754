import contextlib
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfppo.maths import products
from tfppo.maths.products import matmul


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 5), (5, 3)])
def test_the_product_and_its_gradients_are_numpys(inputs, outputs, xla):
    rng = np.random.default_rng(0)
    shapes = (7, inputs), (inputs, outputs), (7, outputs)
    x, kernel, upstream = (rng.standard_normal(shape, np.float32) for shape in shapes)

    @tf.function(jit_compile=xla, autograph=False)
    def run(x, kernel):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = matmul(x, kernel)
        return y, *tape.gradient(y, [x, kernel], tf.constant(upstream))

    expected = x @ kernel, upstream @ kernel.T, x.T @ upstream
    for ours, theirs in zip(run(x, kernel), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "dtype", "routed"),
    [((7, 3), "float32", 2), ((7, 2, 3), "float32", 0), ((7, 3), "mixed_bfloat16", 0)],
)
def test_keras_layers_get_the_product_where_it_fits_and_only_inside_the_block(
    shape, dtype, routed, monkeypatch
):
    calls = []
    monkeypatch.setattr(products, "matmul", lambda *both: calls.append(both) or matmul(*both))
    x = tf.constant(np.random.default_rng(0).standard_normal(shape, np.float32))
    model = keras.Sequential([keras.layers.Dense(n, "tanh", dtype=dtype) for n in (5, 2)])
    model(x)

    def gradient(block):
        with tf.GradientTape() as tape, block():
            y = model(x)
        return tape.gradient(y, model.trainable_variables)

    ours, theirs = (
        tf.function(functools.partial(gradient, block), jit_compile=True, autograph=False)()
        for block in (products.in_keras_layers, contextlib.nullcontext)
    )
    assert len(calls) == routed
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)
