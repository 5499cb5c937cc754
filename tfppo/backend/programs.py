"""Runs functions of tensors: eagerly, as graphs or through XLA."""

import contextlib
import contextvars
import dataclasses
import functools
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from tfppo.backend import compile_cache, graphs, private, sharing
from tfppo.backend.graphs import has_gpu
from tfppo.backend.python_state import PythonState
from tfppo.errors import UsageError, brief
from tfppo.resources import Layout

Arrays = dict[str, np.ndarray]
Tensors = dict[str, tf.Tensor]
#: A function with named inputs and outputs, and its compiled form, which takes and gives arrays.
TensorFunction = Callable[[Tensors], Tensors]
ArrayFunction = Callable[[Mapping[str, np.ndarray]], Arrays]
Graph: TypeAlias = tf.types.experimental.PolymorphicFunction
Result = TypeVar("Result")

#: An argument up to this size is kept as a tensor, in case it comes again.
_SMALL_BYTES = 1024
#: Set while a program that XLA failed on is traced again, so that its parts do without XLA too.
_WITHOUT_XLA = contextvars.ContextVar("without_xla", default=False)


@dataclasses.dataclass(frozen=True)
class Execution:
    """The settings that say how programs run."""

    eager: bool
    xla: bool | None
    host_actor: bool
    buffer_on_host: bool

    def uses_xla(self, suits: Callable[[], bool]) -> bool:
        """The user's choice, or else whether the program `suits` XLA."""
        if self.eager or self.buffer_device:
            return False  # An XLA program reads the variables of one device only.
        return suits() if self.xla is None else self.xla

    @property
    def buffer_device(self) -> str | None:
        return "/CPU:0" if self.buffer_on_host and has_gpu() else None


class Program(Generic[Result]):
    """`function` as a `tf.function`, traced anew when `version()` or its `parts` change.

    `parts` gives the user's objects that it calls, whose Python values a trace holds as constants.
    `xla` says whether to compile it, and is asked at each trace. Inside a program of the same kind
    it is inlined. If XLA turns out unable to compile it, nothing has run yet, and it runs without.
    """

    def __init__(
        self,
        function: Callable[..., Result],
        *,
        eager: bool = False,
        xla: Callable[[], bool] = bool,
        version: Callable[[], Hashable] = tuple,
        parts: Callable[[], Iterable[object]] = tuple,
    ) -> None:
        self._function, self._eager, self._xla, self._version = function, eager, xla, version
        self._compiled: tuple[Hashable, bool, Graph] | None = None
        #: The traces of that version, by the shapes of their arguments.
        self._concrete: dict[Hashable, Callable[..., Result]] = {}
        self._without_xla, self._state = False, PythonState(parts)
        #: How often the function has been traced on its own.
        self.traces = 0

    def __call__(self, *arguments: object) -> Result:
        if self._eager:
            return self._function(*arguments)
        if not self._state.is_stale():
            return self._call(arguments)
        self._compiled = None
        self._without_xla |= not self._state.suits_xla
        with self._state.tracing():
            return self._call(arguments)

    def _call(self, arguments: tuple[object, ...]) -> Result:
        version = self._version()
        if self._compiled is None or self._compiled[0] != version:
            with tf.init_scope():
                xla = not self._without_xla and self._xla()
            self._compiled, self._concrete = (version, xla, graph(self._counted, xla=xla)), {}
        _, xla, compiled = self._compiled
        if tf.inside_function() and (private.in_xla() or not xla or _WITHOUT_XLA.get()):
            return self._function(*arguments)
        if tf.inside_function():
            return compiled(*arguments)
        try:
            return self._run(compiled, xla, arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if "tf2xla conversion failed" not in error.message:
                raise
            if not xla:  # One of its parts failed, after others may have run.
                cause = brief(error.message)
                raise UsageError(f"XLA cannot compile this. Set `xla=False`. ({cause})") from None
            warnings.warn(f"Running without XLA: {brief(error.message)}", stacklevel=2)
        self._compiled, self._without_xla = None, True
        return self._call(arguments)

    def _run(self, compiled: Graph, xla: bool, arguments: tuple[object, ...]) -> Result:
        tensors = list(map(_argument, tf.nest.flatten(arguments)))
        shapes = tuple((*x.shape, x.dtype) for x in tensors)
        is_new = shapes not in self._concrete
        if is_new or not xla:
            arguments = tf.nest.pack_sequence_as(arguments, tensors)
        if is_new:
            traced = compiled.get_concrete_function(*arguments)
            private.forget_custom_gradients(graphs.operations(traced.graph))
            self._concrete[shapes] = sharing.shared(traced) if xla else traced
        with _in_this_thread(xla):
            result = self._concrete[shapes](*(tensors if xla else arguments))
        if is_new:
            compile_cache.keep()
        return result

    def _counted(self, *arguments: object) -> Result:
        self.traces += 1
        token = _WITHOUT_XLA.set(self._without_xla)
        try:
            return self._function(*arguments)
        finally:
            _WITHOUT_XLA.reset(token)


def graph(function: Callable[..., object], *, xla: bool = False, autograph: bool = False) -> Graph:
    """A `tf.function` whose traces TensorFlow counts apart from others of the same code."""
    return tf.function(functools.partial(function), jit_compile=xla, autograph=autograph)


def with_control_flow(function: Callable[[], Result]) -> Result:
    """Calls `function`, through AutoGraph if it uses Python's `if` or `for` on tensors."""
    try:
        return function()
    except tf.errors.OperatorNotAllowedInGraphError:
        return graph(function, autograph=True)()


def tensor_specs(layout: Layout, rows: int | None) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec((rows, *shape), dtype) for name, (shape, dtype) in layout.items()}


def on_arrays(function: TensorFunction, specs: Mapping[str, tf.TensorSpec]) -> ArrayFunction:
    """`function` with no tracing, for a debugger."""

    def call(arrays: Mapping[str, np.ndarray]) -> Arrays:
        outputs = function({name: tf.constant(arrays[name]) for name in specs})
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    return call


def traced_once(
    function: TensorFunction, specs: Mapping[str, tf.TensorSpec], *, xla: bool
) -> ArrayFunction:
    """`function` as a graph, for calls at every step with arrays that fit the `specs`."""
    names: list[str] = []

    def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
        outputs = function(dict(zip(specs, tensors, strict=True)))
        names[:] = outputs
        return list(outputs.values())

    run = private.flat_caller(graph(flat, xla=xla).get_concrete_function(*specs.values()))

    def call(arrays: Mapping[str, np.ndarray]) -> Arrays:
        with _in_this_thread(xla):
            outputs = run(*(_as_tensor(arrays[name]) for name in specs))
        return {name: tensor.numpy() for name, tensor in zip(names, outputs, strict=True)}

    return call


def _as_tensor(x: object) -> tf.Tensor:
    """An array is copied, since TensorFlow may keep the very memory that it is given."""
    if isinstance(x, np.ndarray):
        return tf.constant(x.copy())
    return x if isinstance(x, tf.Tensor) else tf.convert_to_tensor(x)


def _argument(x: object) -> tf.Tensor:
    """Small arguments are mostly the same in every update, and converting one is slow."""
    if isinstance(x, np.ndarray | np.generic) and x.nbytes <= _SMALL_BYTES:
        return _constant(x.tobytes(), x.dtype, x.shape)
    return _as_tensor(x)


@functools.lru_cache(64)
def _constant(data: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> tf.Tensor:
    return _as_tensor(np.frombuffer(data, dtype).reshape(shape))


def _in_this_thread(xla: bool) -> contextlib.AbstractContextManager[None]:
    """An XLA program is one op, so handing it to a thread pool only costs time."""
    if not xla or has_gpu() or not tf.executing_eagerly():
        return contextlib.nullcontext()
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")
