"""Compiles a function of tensors to LiteRT, whose calls cost microseconds.

The weights are inputs of the compiled function, so it is converted once and follows every update.
"""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import graphs
from tfppo.backend.programs import Arrays, TensorFunction
from tfppo.backend.startup import held_stderr
from tfppo.backend.variables import read

#: Beyond this many multiplications in a call, TensorFlow's own kernels and threads are faster.
_MOST_MULTIPLICATIONS = 1e7


class TooLarge(Exception):
    """The function is too large to gain from LiteRT."""


class LiteFunction:
    """`function` for arrays that fit the `specs`. It sees the `variables` as of `refresh`.

    Making one raises whatever the converter raises for a function that it cannot take.
    """

    def __init__(
        self,
        function: TensorFunction,
        specs: Mapping[str, tf.TensorSpec],
        variables: Sequence[keras.Variable],
    ) -> None:
        from ai_edge_litert.interpreter import Interpreter

        names: list[str] = []

        def stateless(*tensors: tf.Tensor) -> list[tf.Tensor]:
            with keras.StatelessScope(list(zip(variables, tensors[len(specs) :], strict=True))):
                outputs = function(dict(zip(specs, tensors, strict=False)))
            names[:] = outputs
            return list(outputs.values())

        weight_specs = [tf.TensorSpec(each.shape, each.dtype) for each in variables]
        traced = graphs.trace(stateless, *specs.values(), *weight_specs)
        if traced.variables:
            raise ValueError("it reads a tf.Variable that is no Keras weight")
        if sum(graphs.products(traced.graph)) > _MOST_MULTIPLICATIONS:
            raise TooLarge
        with _quietly():
            model = tf.lite.TFLiteConverter.from_concrete_functions([traced]).convert()
            self._interpreter = Interpreter(model_content=model, num_threads=1)
            self._interpreter.allocate_tensors()

        slots = [detail["index"] for detail in self._interpreter.get_input_details()]
        sources = zip(slots, [*specs, *variables], traced.graph.inputs, strict=False)
        used = [(slot, source) for slot, source, tensor in sources if tensor.consumers()]
        self._inputs = [(slot, source) for slot, source in used if isinstance(source, str)]
        self._weights = [(slot, source) for slot, source in used if not isinstance(source, str)]
        results = [detail["index"] for detail in self._interpreter.get_output_details()]
        self._outputs = list(zip(names, results, strict=True))
        self.refresh()

    def refresh(self, stand_ins: Mapping[int, tf.Variable] | None = None) -> None:
        """Reads the variables, or else the `stand_ins` that are listed under their ids."""
        for slot, variable in self._weights:
            self._interpreter.set_tensor(slot, read((stand_ins or {}).get(id(variable), variable)))

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        interpreter = self._interpreter
        for slot, name in self._inputs:
            interpreter.set_tensor(slot, arrays[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(slot) for name, slot in self._outputs}


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The converter reports its progress, and its failure at length, which the caller handles."""
    logger = logging.getLogger("absl")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with held_stderr(shown_on_failure=False):
            yield
    finally:
        logger.setLevel(level)
