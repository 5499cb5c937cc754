"""Loops over tensors that hold the memory of one pass at a time, and run in any mode."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def loop(condition: Callable[..., Any], body: Callable[..., Any], start: tuple[Any, ...]) -> Any:
    start = tf.nest.map_structure(tf.convert_to_tensor, start)
    return tf.while_loop(condition, body, start, parallel_iterations=1)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    inputs: Any,
    dtypes: Any = tf.float32,
    *,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, result = step(carry, inputs[t])` along axis 0 of a nest of tensors.

    Returns the last carry and the stacked results, which are a nest like `dtypes`.
    """
    steps = tf.nest.flatten(inputs)[0].shape[0]
    results: list[Any] = []

    def body(i: tf.Tensor, carry: Any, arrays: Any) -> tuple[tf.Tensor, Any, Any]:
        t = steps - 1 - i if reverse else i
        carry, result = step(carry, tf.nest.map_structure(lambda x: x[t], inputs))
        results[:] = [result]  # For its shapes.
        return i + 1, carry, tf.nest.map_structure(lambda a, x: a.write(t, x), arrays, result)

    def stack(array: tf.TensorArray, result: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(array.stack(), (steps, *result.shape))

    start = 0, carry, tf.nest.map_structure(lambda dtype: tf.TensorArray(dtype, steps), dtypes)
    _, carry, arrays = tf.while_loop(lambda i, *_: i < steps, body, start, parallel_iterations=1)
    return carry, tf.nest.map_structure(stack, arrays, results[0])


def in_pieces(function: Callable[[tf.Tensor], tf.Tensor], count: int, size: int) -> tf.Tensor:
    """`function(tf.range(count))`, computed for at most `size` indices at a time."""
    pieces = -(-count // size)
    if pieces == 1:
        return function(tf.range(count))
    size = -(-count // pieces)
    indices = tf.reshape(tf.minimum(tf.range(pieces * size), count - 1), (pieces, size))
    _, results = scan(lambda nothing, some: (nothing, function(some)), (), indices)
    return tf.reshape(results, (pieces * size, *results.shape[2:]))[:count]
