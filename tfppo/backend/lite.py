"""Compiles a function of tensors to LiteRT, whose calls cost microseconds.

The weights are inputs of the compiled function, so it is converted once and follows every update.
"""

import contextlib
import logging
import math
from collections.abc import Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import graphs
from tfppo.backend.programs import Arrays, TensorFunction
from tfppo.backend.startup import held_stderr
from tfppo.backend.variables import read

#: Beyond this many multiplications in a call, TensorFlow is faster: on a CPU, and with a GPU.
_MOST_MULTIPLICATIONS, _MOST_BESIDE_A_GPU = 5e7, 1e7
#: LiteRT holds several copies of each.
_MOST_WEIGHTS = 1e7
#: Beyond this many multiplications, constant weights gain more than it takes to put them in.
_WORTH_FOLDING = 5e5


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
        from tfppo.backend import lite_models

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
        used = [i for i, tensor in enumerate(traced.graph.inputs) if tensor.consumers()]
        inputs, weights = [i for i in used if i < len(specs)], [i for i in used if i >= len(specs)]
        self._inputs, self._outputs = [list(specs)[i] for i in inputs], names
        #: By the id of each Keras variable, TensorFlow's own, which is quicker to read.
        self._variables = {id(x := variables[i - len(specs)]): x.value for i in weights}
        most = _MOST_BESIDE_A_GPU if graphs.has_gpu() else _MOST_MULTIPLICATIONS
        size = sum(math.prod(each.shape) for each in self._variables.values())
        multiplications = sum(graphs.products(traced.graph))
        if multiplications > most or size > _MOST_WEIGHTS:
            raise TooLarge
        with _quietly():
            converted = tf.lite.TFLiteConverter.from_concrete_functions([traced]).convert()
            fold = multiplications > _WORTH_FOLDING
            self._model = lite_models.load(converted, inputs, weights, fold)
            self.refresh()

    def refresh(self, stand_ins: Mapping[int, tf.Variable] | None = None) -> None:
        """Reads the variables, or else the `stand_ins` that are listed under their ids."""
        self._model.set_weights([read((stand_ins or {}).get(*x)) for x in self._variables.items()])

    def keep_outputs(self, names: list[str]) -> None:
        """Later calls return only these."""
        self._model.outputs = [self._model.outputs[self._outputs.index(name)] for name in names]
        self._outputs = names

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        results = self._model([arrays[name] for name in self._inputs])
        return dict(zip(self._outputs, results, strict=True))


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
