"""How functions of tensors are run: eagerly, as graphs or through XLA."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf

from tfppo.config import Config
from tfppo.networks.encoders import Encoder
from tfppo.networks.policy import Policy


@functools.cache
def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def suits_xla(policy: Policy, config: Config) -> bool:
    """On a CPU, XLA makes small networks several times faster and convolutions far slower.

    A user's network may hold convolutions, or ops that XLA lacks.
    """
    if config.eager or (config.buffer_on_host and has_gpu()):
        return False  # An XLA program reads the variables of one device only.
    if config.xla is not None:
        return config.xla
    trunks = [trunk for trunk in (policy.experts[0].actor, policy.experts[0].critic) if trunk]
    if not all(isinstance(trunk.encoder, Encoder) for trunk in trunks):
        return False
    return has_gpu() or not any(trunk.encoder.cnns for trunk in trunks)


class Program:
    """`function` as a `tf.function`, traced anew only when `version()` changes."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        trace: bool = True,
        xla: bool = False,
        version: Callable[[], Hashable] = tuple,
    ) -> None:
        self._function, self._trace, self._xla, self._version = function, trace, xla, version
        self._compiled: tuple[Hashable, Callable[..., Any]] | None = None
        #: How often the function has been traced.
        self.traces = 0

    def __call__(self, *arguments: Any) -> Any:
        if not self._trace:
            return self._function(*arguments)
        version = self._version()
        if self._compiled is None or self._compiled[0] != version:
            self._compiled = version, graph(self._counted, xla=self._xla)
        with _in_this_thread() if self._xla else contextlib.nullcontext():
            return self._compiled[1](*arguments)

    def _counted(self, *arguments: Any) -> Any:
        self.traces += 1
        return self._function(*arguments)


def graph(function: Callable[..., Any], *, xla: bool = False, autograph: bool = False) -> Any:
    """A `tf.function` whose traces TensorFlow counts apart from others of the same code."""
    return tf.function(functools.partial(function), jit_compile=xla, autograph=autograph)


def direct(
    function: Callable[..., tf.Tensor], specs: Sequence[tf.TensorSpec], *, xla: bool
) -> Callable[..., tf.Tensor]:
    """`function` traced once, for calls at every step with tensors that fit the `specs`.

    It skips TensorFlow's binding of arguments, which takes longer than a small network does.
    """
    concrete = graph(function, xla=xla).get_concrete_function(*specs)

    def call(*tensors: tf.Tensor) -> tf.Tensor:
        with _in_this_thread() if xla else contextlib.nullcontext():
            return concrete.inference_fn.call_flat(*tensors, *concrete.captured_inputs)[0]

    return call


def _in_this_thread() -> contextlib.AbstractContextManager[None]:
    """For calls of an XLA program. It is one op, so handing it to a thread pool only costs time."""
    if has_gpu() or not tf.executing_eagerly():
        return contextlib.nullcontext()
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")
