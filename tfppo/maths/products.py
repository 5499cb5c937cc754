"""Matrix products in the forms that XLA runs fastest on a CPU.

Its fast kernels do not take a transposed left operand, which every weight's gradient has, and the
fallback is three times slower. So the transpose is made explicit.
"""

from collections.abc import Callable

import tensorflow as tf

from tfppo.backend import graphs, private


def matmul(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`x @ kernel`, for `x` [rows, inputs]."""

    @tf.custom_gradient
    def product(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., object]]:
        return x @ kernel, lambda d: (tf.matmul(d, kernel, transpose_b=True), outer_sum(x, d))

    return product(x, tf.convert_to_tensor(kernel)) if _in_xla_on_a_cpu() else x @ kernel


def outer_sum(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """aᵀb: the sum over rows of their outer products."""
    if not _in_xla_on_a_cpu():
        return tf.matmul(a, b, transpose_a=True)
    if a.shape[1] > b.shape[1]:  # The narrower one is the cheaper to transpose.
        return tf.transpose(outer_sum(b, a))
    # Without the spare row, XLA would fold the transpose back into the product.
    return (tf.pad(tf.transpose(a), [[0, 1], [0, 0]]) @ b)[:-1]


def _in_xla_on_a_cpu() -> bool:
    return private.in_xla() and not graphs.has_gpu()
