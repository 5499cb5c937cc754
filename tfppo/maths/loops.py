"""Loops over tensors that hold the memory of one pass at a time, and run in any mode."""

from collections.abc import Callable, Sequence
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
    _, carry, arrays = tf.while_loop(
        lambda i, *_: i < steps, body, start, parallel_iterations=1, maximum_iterations=steps
    )
    return carry, tf.nest.map_structure(stack, arrays, results[0])


def in_pieces(
    function: Callable[[tf.Tensor], Any], count: int, size: int, dtypes: Any = tf.float32
) -> Any:
    """`function(tf.range(count))`, computed for at most `size` indices at a time."""
    pieces = -(-count // size)
    if pieces == 1:
        return function(tf.range(count))
    size = -(-count // pieces)
    indices = tf.reshape(tf.minimum(tf.range(pieces * size), count - 1), (pieces, size))
    _, results = scan(lambda nothing, some: (nothing, function(some)), (), indices, dtypes)
    return tf.nest.map_structure(lambda x: merge_axes(x)[:count], results)


def merge_axes(x: tf.Tensor) -> tf.Tensor:
    """From [time, lane, ...] to [rows, ...]."""
    return tf.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def where_rows(rows: tf.Tensor, chosen: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """`chosen` in the `rows` that are true and `other` in the rest, for tensors of any rank."""
    return tf.where(tf.reshape(rows, (-1, *[1] * (len(other.shape) - 1))), chosen, other)


def joined(parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """Tensors of one dtype as a single vector."""
    return tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0)


def split_like(vector: tf.Tensor, parts: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """The inverse of `joined(parts)`."""
    pieces = tf.split(vector, [part.shape.num_elements() for part in parts])
    return [tf.reshape(piece, part.shape) for piece, part in zip(pieces, parts, strict=True)]
