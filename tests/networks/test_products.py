import numpy as np
import pytest
import tensorflow as tf

from tfppo.networks.layer import matmul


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
