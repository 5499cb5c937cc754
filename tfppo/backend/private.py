"""Every use of a private API of TensorFlow or Keras, each with what to do if that API is gone."""

import contextlib
import contextvars
import functools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import keras
import tensorflow as tf

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_NOISE: contextvars.ContextVar[object] = contextvars.ContextVar("noise", default=None)
_XLA_OPS: set[str] = set()


def _or(
    fallback: Callable[..., Any],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Calls `fallback` instead, if the function finds a private name missing or changed."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            try:
                return function(*arguments, **keywords)
            except (ImportError, AttributeError, TypeError):
                return fallback(*arguments, **keywords)

        return call

    return decorate


@_or(lambda: False)
def in_xla() -> bool:
    """Whether the function that is being traced will be compiled by XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


@_or(lambda op: False)  # Programs then run as plain graphs.
def has_xla_kernel(op: str) -> bool:
    """XLA registers its kernels late, so only a yes is remembered."""
    from tensorflow.python.framework import kernels

    if op not in _XLA_OPS:
        registered = kernels.get_registered_kernels_for_op(op).kernel
        if any(kernel.device_type.startswith(("XLA", "TPU")) for kernel in registered):
            _XLA_OPS.add(op)
    return op in _XLA_OPS


@_or(lambda function: function)
def flat_caller(
    function: tf.types.experimental.ConcreteFunction,
) -> Callable[..., Sequence[tf.Tensor]]:
    """Skips TensorFlow's binding of arguments, which takes longer than a small network does."""
    call, captured = function.inference_fn.call_flat, function.captured_inputs
    return lambda *tensors: call(*tensors, *captured)


def _sublayers_by_attributes(layer: keras.Layer) -> list[keras.Layer]:
    found = [layer]
    for each in found:
        for value in keras.tree.flatten(list(vars(each).values())):
            if isinstance(value, keras.Layer) and value not in found:
                found.append(value)
    return found


@_or(_sublayers_by_attributes)
def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer and all layers inside it, each after its parent."""
    return layer._flatten_layers()


def reseed_initializers(layer: keras.Layer) -> None:
    """Draws the seeds of the initialisers that were given none anew, from Python's generator."""
    for each in sublayers(layer):
        for value in vars(each).values():
            if isinstance(value, keras.Initializer) and getattr(value, "_init_seed", 0) is None:
                value.seed = random.randint(1, 10**9)


@contextlib.contextmanager
def drawing_from(noise: object) -> Iterator[None]:
    """In this thread, Keras first asks the methods of `noise` for its random numbers."""
    if noise is not None:
        _route_random_functions()
    token = _NOISE.set(noise)
    try:
        yield
    finally:
        _NOISE.reset(token)


@functools.cache
@_or(lambda: None)  # Dropout is then refused, as any other chance in a network is.
def _route_random_functions() -> None:
    """Every layer of Keras' draws through these. Outside `drawing_from`, they do as before."""
    from keras.src.backend import random as keras_random

    for name in ("dropout", "normal", "uniform"):
        setattr(keras_random, name, _routed(name, getattr(keras_random, name)))


def _routed(name: str, original: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    @functools.wraps(original)
    def routed(*arguments: object, **keywords: object) -> tf.Tensor:
        result = own(*arguments, **keywords) if (own := getattr(_NOISE.get(), name, None)) else None
        return original(*arguments, **keywords) if result is None else result

    return routed


@_or(lambda *_: None)  # TensorFlow's own timeouts then apply.
def configure_coordination(join_seconds: float, heartbeat_seconds: float) -> None:
    _context().configure_coordination_service(
        "standalone",
        service_leader="/job:worker/replica:0/task:0",
        cluster_register_timeout_in_ms=int(1000 * join_seconds),
        heartbeat_timeout_in_ms=int(1000 * heartbeat_seconds),
    )


@_or(lambda message: None)  # The other workers then time out.
def report_to_cluster(message: str) -> None:
    _context().report_error_to_cluster(tf.errors.INTERNAL, message)


@_or(lambda graph: {})  # A program with calls in it then runs as a plain graph.
def called_graphs(graph: tf.Graph) -> dict[str, tf.Graph]:
    """The graphs of the functions that `graph` calls, by the names that its operations use."""
    functions = (each for each in graph._functions.values() if each.graph is not None)
    return {function.name.decode(): function.graph for function in functions}


@_or(lambda function: None)
def without_graph(
    function: tf.types.experimental.ConcreteFunction,
) -> Callable[..., Sequence[tf.Tensor]] | None:
    """A function of the flat arguments and captures that holds on to no graph and no variable."""
    from tensorflow.python.eager.polymorphic_function.atomic_function import AtomicFunction

    def copy(atomic: AtomicFunction) -> AtomicFunction:
        children = list(map(copy, atomic.children))
        about = atomic.name, _context(), atomic.function_type
        return AtomicFunction(*about, children, atomic.call_options)

    kept, outputs = copy(function.inference_fn), len(function.graph.outputs)
    call = _context().call_function
    return lambda *tensors: call(kept.name, list(tensors), outputs)


@_or(lambda operations: None)
def forget_custom_gradients(operations: Iterable[tf.Operation]) -> None:
    """TensorFlow lists each for ever, and with it the whole graph and its variables."""
    from tensorflow.python.framework import ops

    for op in operations:
        if op.type == "IdentityN" and "_gradient_op_type" in (attributes := op.node_def.attr):
            ops._gradient_registry._registry.pop(attributes["_gradient_op_type"].s.decode(), None)


@_or(lambda op: True)
def is_stateful(op: str) -> bool:
    """An unknown op is taken to be."""
    from tensorflow.python.framework import op_def_registry

    definition = op_def_registry.get(op)
    return definition is None or definition.is_stateful


def _context() -> Any:
    from tensorflow.python.eager import context

    return context.context()
