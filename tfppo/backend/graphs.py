"""Reads a traced graph, to choose how it should run without asking whose code it came from."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import tensorflow as tf

from tfppo.backend import private, processor

#: Beyond this many multiplications in a forward pass, oneDNN's products make up for XLA's fusing.
_LARGE_PASS = 5e8
_CALLS = ("PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf")
_NESTING = (*_CALLS, "While", "StatelessWhile")
#: These take no memory of their own.
_VIEWS = {"Const", "Placeholder", "ReadVariableOp", "Identity", "IdentityN", "StopGradient"}
_VIEWS |= {"Reshape", "ExpandDims", "Squeeze", "EnsureShape"}
#: XLA drops assertions and prints, draws other random numbers, and must know a loop's length.
_UNFAITHFUL = ("Assert", "CheckNumerics", "Print", "Random", "Multinomial", "While", "TensorList")


@functools.cache
def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def bfloat16_is_slow() -> bool:
    """Whether the device that trains is known to lack instructions for it."""
    if not has_gpu():
        return processor.lacks_bfloat16()
    details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
    return details.get("compute_capability", (8, 0)) < (8, 0)


def trace(
    function: Callable[..., object], *specs: object
) -> tf.types.experimental.ConcreteFunction:
    """`function` traced once. TensorFlow counts this apart from other traces of the same code."""
    return tf.function(functools.partial(function), autograph=False).get_concrete_function(*specs)


class Workload(NamedTuple):
    suits_xla: bool
    #: Per row.
    multiplications: float
    bytes: float

    @classmethod
    def of(cls, function: Callable[[], object], rows: int) -> "Workload":
        graph = trace(function).graph
        costs = sum(products(graph)) / rows, gradient_bytes(graph) / rows
        return cls(_suits_xla(graph, loops=False), *costs)

    def prefers_xla(self, rows: int) -> bool:
        """For a pass over so many rows at once."""
        return self.suits_xla and (has_gpu() or rows * self.multiplications < _LARGE_PASS)


def suits_xla(function: Callable[[], object], *, loops: bool = False) -> bool:
    """Whether XLA can compile `function` faithfully, and would make it faster.

    On a CPU it makes small networks several times faster, and convolutions far slower.
    """
    return _suits_xla(trace(function).graph, loops)


def _suits_xla(graph: tf.Graph, loops: bool) -> bool:
    unfaithful = [word for word in _UNFAITHFUL if not (loops and word == "While")]
    for op in operations(graph):
        if op.type in _CALLS and not private.called_graphs(op.graph):
            return False  # What it calls cannot be seen.
        if any(word in op.type for word in unfaithful) or ("Conv" in op.type and not has_gpu()):
            return False
        if not (op.type in _CALLS or op.type == "Placeholder" or private.has_xla_kernel(op.type)):
            return False
        if not has_gpu() and any(x.dtype == tf.bfloat16 for x in op.outputs):
            return False  # On a CPU, only oneDNN has fast kernels for it.
        if any(x.dtype == tf.string or not _is_static(x) for x in op.outputs):
            return False
    return True


def products(graph: tf.Graph) -> Iterator[int]:
    """About how many multiplications each of its matrix products and convolutions takes."""
    for op in operations(graph):
        is_product = any(word in op.type for word in ("MatMul", "Conv", "Einsum"))
        if is_product and all(map(_is_static, [*op.inputs, *op.outputs])):
            sizes = [x.shape.num_elements() for x in (*op.inputs[:2], op.outputs[0])]
            if "Conv" in op.type:
                yield sizes[-1] * sizes[1] // op.outputs[0].shape[-1]
            else:  # m×k, k×n and m×n.
                yield math.isqrt(math.prod(sizes))


def gradient_bytes(graph: tf.Graph) -> int:
    """A bound on the memory for the gradient of a forward pass.

    The backward pass may keep every result, and holds two gradients beside the largest.
    """
    sizes = list(_result_bytes(graph))
    return sum(sizes) + 2 * max(sizes, default=0)


def _result_bytes(graph: tf.Graph) -> Iterator[int]:
    """Of each op's results. Inside a loop, they are kept for every turn."""
    called = private.called_graphs(graph)
    for op in graph.get_operations():
        if op.type in _VIEWS:
            continue
        names = {x.func.name for x in op.node_def.attr.values()} if op.type in _NESTING else ()
        turns = tf.get_static_value(op.inputs[1]) if "While" in op.type else 1
        for inner in (called[name] for name in names if name in called):
            yield from (max(1, int(turns or 1)) * size for size in _result_bytes(inner))
        arrays = [x for x in op.outputs if x.dtype.is_numeric or x.dtype.is_bool]
        yield sum((x.shape.num_elements() or 0) * x.dtype.size for x in arrays if not names)


def _is_static(tensor: tf.Tensor) -> bool:
    return tensor.dtype in (tf.resource, tf.variant) or tensor.shape.is_fully_defined()


def operations(graph: tf.Graph) -> Iterator[tf.Operation]:
    """Those of the graph, and of the functions that it calls."""
    yield from graph.get_operations()
    yield from (op for inner in private.called_graphs(graph).values() for op in operations(inner))
