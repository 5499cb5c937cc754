"""Lets equal XLA programs share one compilation.

XLA keeps all that it compiles until the process ends, under the function's name, and every trace
gets a new name. So an agent like an earlier one calls that one's function, on its own variables.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfppo.backend import private

_FUNCTIONS: dict[bytes, Callable[..., Sequence[tf.Tensor]]] = {}


def shared(function: tf.types.experimental.ConcreteFunction) -> Callable[..., Any]:
    """`function`, as a function of its flat arguments."""
    digest = _digest(function.graph)
    if digest not in _FUNCTIONS:
        if not (detached := private.without_graph(function)):
            inputs = function.structured_input_signature[0]
            return lambda *tensors: function(*tf.nest.pack_sequence_as(inputs, tensors))
        _FUNCTIONS[digest] = detached
    run, captured = _FUNCTIONS[digest], function.captured_inputs
    form = tf.nest.map_structure(tf.is_tensor, function.structured_outputs)

    def call(*tensors: tf.Tensor) -> Any:
        results = iter(run(*tensors, *captured) or ())
        return tf.nest.map_structure(lambda is_tensor: next(results) if is_tensor else None, form)

    return call


def _digest(graph: tf.Graph) -> bytes:
    """Of what a graph computes, whatever its operations and functions are called."""
    operations, inner = graph.get_operations(), private.called_graphs(graph)
    place = {op: i for i, op in enumerate(operations)}
    digests = {name: _digest(each) for name, each in inner.items()}

    def sources(tensors: Sequence[tf.Tensor]) -> list[tuple[int, int]]:
        return [(place[x.op], x.value_index) for x in tensors]

    def attribute(value: tf.compat.v1.AttrValue) -> bytes:
        called = [value.func, *value.list.func]
        names = b"".join(digests.get(each.name, each.name.encode()) for each in called)
        return names or value.SerializeToString(deterministic=True)

    digest = hashlib.sha256(repr((sources(graph.inputs), sources(graph.outputs))).encode())
    for op in operations:
        attributes = sorted((k, attribute(v)) for k, v in op.node_def.attr.items() if k[0] != "_")
        after = sorted(place[each] for each in op.control_inputs)
        results = [(x.dtype.name, str(x.shape)) for x in op.outputs]
        about = op.type, op.device, sources(op.inputs), after, attributes, results
        digest.update(repr(about).encode())
    return digest.digest()
