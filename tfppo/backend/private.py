"""Every use of a private API of TensorFlow or Keras, so that an upgrade has one file to check."""

import contextlib
import contextvars
import functools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf
from keras.src import ops as keras_ops
from keras.src.backend import random as keras_random
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function.atomic_function import AtomicFunction
from tensorflow.python.framework import kernels, op_def_registry, ops

_NOISE: contextvars.ContextVar[object] = contextvars.ContextVar("noise", default=None)
#: A matrix product, or None for operands that it leaves to Keras.
Product = Callable[[tf.Tensor, tf.Tensor], tf.Tensor | None]
_PRODUCT: contextvars.ContextVar[Product | None] = contextvars.ContextVar("product", default=None)


def in_xla() -> bool:
    """Whether the function that is being traced will be compiled by XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


@functools.cache
def has_xla_kernel(op: str) -> bool:
    registered = kernels.get_registered_kernels_for_op(op).kernel
    # XLA's own devices are registered only once it has compiled something.
    return any(kernel.device_type.startswith(("XLA", "TPU")) for kernel in registered)


def has_listed_devices() -> bool:
    """As it first does so, TensorFlow reads XLA's flags and starts CUDA."""
    return context.context()._physical_devices is not None


def has_started() -> bool:
    """Whether TensorFlow has run anything in this process."""
    return context.context()._initialized


def flat_caller(
    function: tf.types.experimental.ConcreteFunction,
) -> Callable[..., Sequence[tf.Tensor]]:
    """Skips TensorFlow's binding of arguments, which takes longer than a small network does."""
    return lambda *tensors: function.inference_fn.call_flat(*tensors, *function.captured_inputs)


def eager_tensor(array: np.ndarray | np.generic) -> tf.Tensor:
    """`tf.constant(array)` outside any trace, in a fraction of the time."""
    return ops.EagerTensor(np.array(array, order="C"), context.context().device_name)


def adam_moments(adam: keras.Optimizer, variable: tf.Variable) -> tuple[tf.Variable, tf.Variable]:
    index = adam._get_variable_index(variable)
    return adam._momentums[index].value, adam._velocities[index].value


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer and all layers inside it, each after its parent."""
    return layer._flatten_layers()


def has_added_losses(layer: keras.Layer) -> bool:
    return bool(layer._losses or layer.activity_regularizer)


def take_records(layer: keras.Layer) -> None:
    """Lets a layer be called with positional arguments that are not tensors."""
    layer._allow_non_tensor_positional_args = True
    layer._convert_input_args = False


def reseed_initializers(layer: keras.Layer) -> None:
    """Draws the seeds of the initialisers that were given none anew, from Python's generator."""
    for each in sublayers(layer):
        for value in vars(each).values():
            if isinstance(value, keras.Initializer) and getattr(value, "_init_seed", 0) is None:
                value.seed = random.randint(1, 10**9)


@contextlib.contextmanager
def stored_moments(batch_norms: Sequence[keras.Layer]) -> Iterator[None]:
    """The layers behave as if they were frozen, but their weights go on learning."""
    before = [layer._trainable for layer in batch_norms]
    for layer in batch_norms:
        layer._trainable = False
    try:
        yield
    finally:
        for layer, trainable in zip(batch_norms, before, strict=True):
            layer._trainable = trainable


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


@contextlib.contextmanager
def multiplying_by(product: Product) -> Iterator[None]:
    """In this thread, Keras' layers first ask `product` for their matrix products."""
    _route_products()
    token = _PRODUCT.set(product)
    try:
        yield
    finally:
        _PRODUCT.reset(token)


@functools.cache
def _route_random_functions() -> None:
    """Every layer of Keras' draws through these. Outside `drawing_from`, they do as before."""
    for name in ("dropout", "normal", "uniform"):
        _route(keras_random, name, lambda name: getattr(_NOISE.get(), name, None))


@functools.cache
def _route_products() -> None:
    _route(keras_ops, "matmul", lambda _: _PRODUCT.get())


def _route(
    module: object, name: str, find: Callable[[str], Callable[..., tf.Tensor | None] | None]
) -> None:
    """The module's function first asks `find(name)`, and does as before if that gives nothing."""
    original = getattr(module, name)

    @functools.wraps(original)
    def routed(*arguments: object, **keywords: object) -> tf.Tensor:
        result = own(*arguments, **keywords) if (own := find(name)) else None
        return original(*arguments, **keywords) if result is None else result

    setattr(module, name, routed)


def configure_coordination(join_seconds: float, heartbeat_seconds: float) -> None:
    context.context().configure_coordination_service(
        "standalone",
        service_leader="/job:worker/replica:0/task:0",
        cluster_register_timeout_in_ms=int(1000 * join_seconds),
        heartbeat_timeout_in_ms=int(1000 * heartbeat_seconds),
    )


def report_to_cluster(message: str) -> None:
    context.context().report_error_to_cluster(tf.errors.INTERNAL, message)


def called_graphs(graph: tf.Graph) -> dict[str, tf.Graph]:
    """By the names under which the graph's operations call them."""
    functions = (each for each in graph._functions.values() if each.graph is not None)
    return {function.name.decode(): function.graph for function in functions}


def without_graph(
    function: tf.types.experimental.ConcreteFunction,
) -> Callable[..., Sequence[tf.Tensor]]:
    """A function of the flat arguments and captures that holds on to no graph and no variable."""

    def copy(atomic: AtomicFunction) -> AtomicFunction:
        children = list(map(copy, atomic.children))
        about = atomic.name, context.context(), atomic.function_type
        return AtomicFunction(*about, children, atomic.call_options)

    kept = copy(function.inference_fn)
    outputs = len(function.graph.outputs)
    return lambda *tensors: context.context().call_function(kept.name, list(tensors), outputs)


def forget_custom_gradients(operations: Iterable[tf.Operation]) -> None:
    """TensorFlow lists each for ever, and with it the whole graph."""
    for op in operations:
        if op.type == "IdentityN" and "_gradient_op_type" in (attributes := op.node_def.attr):
            ops._gradient_registry._registry.pop(attributes["_gradient_op_type"].s.decode(), None)


def is_stateful(op: str) -> bool:
    """An unknown op is taken to be."""
    definition = op_def_registry.get(op)
    return definition is None or definition.is_stateful
