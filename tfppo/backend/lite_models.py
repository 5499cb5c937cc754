"""Two ways to run a LiteRT model whose weights are among its inputs."""

import contextlib
import copy
from collections.abc import Sequence

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter


class PlainModel:
    """The `converted` model as it is. `inputs` and `weights` are places among all its inputs."""

    def __init__(self, converted: bytes, inputs: Sequence[int], weights: Sequence[int]) -> None:
        self._interpreter = _interpreter(converted)
        tensors = [each["index"] for each in self._interpreter.get_input_details()]
        self._inputs, self._weights = [tensors[i] for i in inputs], [tensors[i] for i in weights]
        self.outputs = [each["index"] for each in self._interpreter.get_output_details()]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        for tensor, values in zip(self._weights, weights, strict=True):
            self._interpreter.set_tensor(tensor, values)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return _run(self._interpreter, self._inputs, inputs, self.outputs)


class FoldedModel:
    """Takes a millisecond longer over new weights, and is then up to several times faster.

    LiteRT's fast kernels take only constant weights, and converting anew takes longer than a
    rollout. So the model is cut in two. What depends on the weights alone, such as a transposed
    filter, runs when they change, and its results are written into the file of the rest.
    Making one raises `ValueError` if the shape of such a result depends on the weights' values.
    """

    def __init__(self, converted: bytes, inputs: Sequence[int], weights: Sequence[int]) -> None:
        model = schema.ModelT.InitFromPackedBuf(converted, 0)
        graph, model.signatureDefs = model.subgraphs[0], None
        tensors, self.outputs = graph.inputs.tolist(), graph.outputs.tolist()
        self._inputs, self._weights = [tensors[i] for i in inputs], [tensors[i] for i in weights]
        folding, rest, self._folded = _cut(model, self._weights)
        self._folder = _interpreter(_part(model, folding, self._weights, self._folded))
        buffers = range(len(model.buffers), len(model.buffers) + len(self._folded))
        for index, buffer in zip(self._folded, buffers, strict=True):
            graph.tensors[index].buffer = buffer
            model.buffers.append(schema.BufferT())
            model.buffers[buffer].data = _bytes_of(self._folder.get_tensor(index))
        self._file = bytearray(_part(model, rest, self._inputs, self.outputs))
        stored = schema.Model.GetRootAs(self._file)
        #: Where each of the folded tensors lies in the file.
        self._views = [stored.Buffers(buffer).DataAsNumpy() for buffer in buffers]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        folded = _run(self._folder, self._weights, weights, self._folded)
        for view, values in zip(self._views, folded, strict=True):
            view[:] = _bytes_of(values)
        self._interpreter = _interpreter(bytes(self._file))

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return _run(self._interpreter, self._inputs, inputs, self.outputs)


def load(
    converted: bytes, inputs: Sequence[int], weights: Sequence[int], fold: bool
) -> PlainModel | FoldedModel:
    """Folded, if that is asked for and possible."""
    if fold:
        with contextlib.suppress(ValueError):
            return FoldedModel(converted, inputs, weights)
    return PlainModel(converted, inputs, weights)


def _cut(
    model: schema.ModelT, weights: Sequence[int]
) -> tuple[list[schema.OperatorT], list[schema.OperatorT], list[int]]:
    """The operations on weights and constants alone, the others, and the tensors between them."""
    graph, folding, rest, from_weights = model.subgraphs[0], [], [], set(weights)
    constants = {i for i, x in enumerate(graph.tensors) if model.buffers[x.buffer].data is not None}
    constants.add(-1)  # An optional input that is left out.
    for operation in graph.operators:
        if (read := _read_by(operation) - constants) and read <= from_weights:
            folding.append(operation)
            from_weights.update(operation.outputs.tolist())
        else:
            rest.append(operation)
    needed = set(graph.outputs.tolist()).union(*map(_read_by, rest))
    return folding, rest, sorted(from_weights & needed)


def _read_by(operation: schema.OperatorT) -> set[int]:
    return set(map(int, () if operation.inputs is None else operation.inputs))


class _AlignedBuilder(flatbuffers.Builder):
    """LiteRT copies a constant that is not aligned for its type, and complains of it."""

    def CreateNumpyVector(self, array: np.ndarray) -> int:
        self.Prep(16, array.nbytes)
        return super().CreateNumpyVector(array)


def _part(
    model: schema.ModelT, operations: list[schema.OperatorT], inputs: list[int], outputs: list[int]
) -> bytes:
    """The file of a model that has only those `operations`."""
    model, builder = copy.copy(model), _AlignedBuilder()
    graph = copy.copy(model.subgraphs[0])
    model.subgraphs = [graph, *model.subgraphs[1:]]
    graph.operators, graph.inputs, graph.outputs = operations, inputs, outputs
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _interpreter(file: bytes) -> Interpreter:
    interpreter = Interpreter(model_content=file, num_threads=1)
    interpreter.allocate_tensors()
    return interpreter


def _run(
    interpreter: Interpreter, inputs: list[int], values: Sequence[np.ndarray], outputs: list[int]
) -> list[np.ndarray]:
    for tensor, array in zip(inputs, values, strict=True):
        interpreter.set_tensor(tensor, array)
    interpreter.invoke()
    return list(map(interpreter.get_tensor, outputs))
