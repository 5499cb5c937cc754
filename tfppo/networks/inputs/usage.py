"""Reads from a traced network what it does with each input, before that meets any weights."""

import contextlib
from collections.abc import Mapping

import keras
import tensorflow as tf

from tfppo.backend import graphs

#: What comes out of these is no longer the input's own values.
_ENDS = ("MatMul", "Conv", "Einsum", "ArgM", "TopK", "Shape", "Size", "Like")

#: An operation, and which of its arguments is meant.
Use = tuple[tf.Operation, int]


def readers(network: keras.Layer, inputs: Mapping[str, tf.Tensor]) -> dict[str, list[Use]]:
    """By input: the operations that its values reach.

    It is empty for a network that cannot be traced, which may still run with `eager`.
    """
    placeholders: dict[str, tf.Tensor] = {}

    def run(tensors: dict[str, tf.Tensor]) -> object:
        placeholders.update(tensors)
        return network.call(tensors)

    with contextlib.suppress(Exception):
        graphs.trace(run, {key: tf.TensorSpec(x.shape, x.dtype) for key, x in inputs.items()})
        return {key: _reached(x) for key, x in placeholders.items()}
    return {}


def _reached(start: tf.Tensor) -> list[Use]:
    found: dict[Use, None] = {}
    tensors = [start]
    for tensor in tensors:  # The list grows as it is read.
        for op in tensor.consumers():
            use = op, [x is tensor for x in op.inputs].index(True)
            if use not in found and not any(word in op.type for word in _ENDS):
                found[use] = None
                tensors += op.outputs
    return list(found)
