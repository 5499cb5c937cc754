"""The user's own Keras network as an encoder."""

import inspect
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfppo.errors import UsageError
from tfppo.networks.encoders import flatten
from tfppo.networks.layer import Part
from tfppo.networks.preprocessor import Preprocessor

Shapes = Mapping[str, tuple[int, ...]]

#: Parts of the names of layers whose output, in training, is not a function of one row.
_INEXACT = ("Dropout", "GaussianNoise", "Random")


class UserNetwork(Part):
    """Wraps a Keras layer or model, or a function that makes one, from inputs to features.

    A function with a parameter gets `keras.Input`s there, and may return a tensor built from them.
    `_wire` says how the inputs are handed over.
    """

    def __init__(self, inputs: Mapping[str, Preprocessor], network: Any) -> None:
        super().__init__(name="encoder")
        shapes = {key: preprocessor.prepared_shape for key, preprocessor in inputs.items()}
        self.network = network if isinstance(network, keras.Layer) else _make(network, shapes)
        self._arrange = _wire(self.network, shapes)
        try:
            features = self.network(self._arrange({k: tf.zeros((1, *shapes[k])) for k in shapes}))
        except Exception as error:
            cause = re.sub(r"(?s)\x1b\[\d+m|Arguments received.*", "", str(error))
            raise UsageError(
                f"The network failed on its inputs, {_listed(shapes)}. "
                f"{type(error).__name__}: {' '.join(cause.split())}"
            ) from error
        if not tf.is_tensor(features):
            raise UsageError(
                "The network must return one tensor of features. tfppo adds the heads itself."
            )
        self.built = True

    def call(self, inputs: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        features = self.network(self._arrange(inputs), training=training)
        return flatten(tf.cast(features, tf.float32))

    def warn_if_inexact(self) -> None:
        layers = self.network._flatten_layers()
        for name in sorted({type(layer).__name__ for layer in layers if _is_inexact(layer)}):
            warnings.warn(
                f"The network's {name} layer makes a row's output depend on chance or on other "
                "rows. The update then varies with microbatch_size, and the probability ratio "
                "does not start at 1.",
                stacklevel=2,
            )
        if any(layer._losses or layer.activity_regularizer for layer in layers):
            warnings.warn(
                "The network's activity regularisers and add_loss terms are ignored. "
                "Only regularisers of weights are trained on.",
                stacklevel=2,
            )


def copies(network: Any) -> Iterator[Any]:
    """The user's network, then as many more as are needed, with any weights that it came with."""
    if not isinstance(network, keras.Layer):
        yield from itertools.repeat(network)
    weights = network.get_weights()
    yield network
    while True:
        try:
            copy = _copy(network, weights)
        except Exception as error:
            raise UsageError(
                "A separate critic or expert needs a copy of the network, which failed. Pass a "
                "function that returns a new network each time. "
                f"({type(error).__name__}: {str(error).strip().splitlines()[0]})"
            ) from error
        yield copy


def _copy(network: keras.Layer, weights: list[Any]) -> keras.Layer:
    if isinstance(network, keras.Sequential) and not weights:  # It may meet other shapes.
        return keras.Sequential(list(map(_reconfigured, network.layers)))
    is_graph = isinstance(network, keras.Sequential | keras.Function)
    copy = keras.models.clone_model(network) if is_graph else _reconfigured(network)
    if weights:
        if not copy.built:
            copy.build_from_config(network.get_build_config())
        copy.set_weights(weights)
    for ours, theirs in zip(copy._flatten_layers(), network._flatten_layers(), strict=True):
        if ours.trainable != theirs.trainable:
            ours.trainable = theirs.trainable
    return copy


def _reconfigured(layer: keras.Layer) -> keras.Layer:
    return type(layer).from_config(layer.get_config())


def _make(function: Any, shapes: Shapes) -> keras.Layer:
    if not callable(function):
        raise UsageError(
            f"The network must be a Keras model, or a function that makes one, not {function!r}."
        )
    required = [
        each.name
        for each in inspect.signature(function).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if len(required) > (0 if inspect.isclass(function) else 1):
        raise UsageError(
            f"The network cannot be made without {', '.join(required)}. Write a function that "
            "takes no argument, or only the Keras inputs."
        )
    symbols = {key: keras.Input(shape, name=key) for key, shape in shapes.items()}
    network = function(_unwrap(symbols)) if required else function()
    if isinstance(network, keras.KerasTensor):
        used = keras.utils.get_source_inputs(network)  # Keras refuses a model with idle inputs.
        return keras.Model(used, network)
    if not isinstance(network, keras.Layer):
        raise UsageError(
            "The network's function must return a Keras model or one tensor of features, "
            f"not {network!r}. tfppo adds the heads itself."
        )
    return network


def _wire(network: keras.Layer, shapes: Shapes) -> Any:
    """The function from our inputs, by name, to what `network` is called with.

    A Functional model gets those that it names, with or without their prefix. One with a single
    unnamed input, and a Sequential, get the only input or else all of them side by side. Any other
    gets the only input, or the dict.
    """
    if not isinstance(network, keras.Function | keras.Sequential):
        return _unwrap
    if isinstance(network, keras.Sequential):
        return _side_by_side(shapes)
    known = {key.partition("_")[2]: key for key in reversed(list(shapes))} | {k: k for k in shapes}
    declared = network.input
    if isinstance(declared, Mapping):
        names = {name: name for name in declared}
    else:
        names = keras.tree.map_structure(lambda symbol: symbol.name, declared)
    unknown = [name for name in keras.tree.flatten(names) if name not in known]
    if not unknown:
        return lambda inputs: keras.tree.map_structure(lambda name: inputs[known[name]], names)
    if len(network.inputs) > 1:
        raise UsageError(
            f"The network has an input called {unknown[0]}. Name each after one of "
            f"{_listed(shapes)}."
        )
    return lambda inputs: keras.tree.pack_sequence_as(declared, [_side_by_side(shapes)(inputs)])


def _side_by_side(shapes: Shapes) -> Any:
    if len(shapes) == 1:
        return _unwrap
    return lambda inputs: tf.concat([flatten(inputs[key]) for key in shapes], axis=1)


def _unwrap(inputs: Mapping[str, Any]) -> Any:
    return next(iter(inputs.values())) if len(inputs) == 1 else dict(inputs)


def _listed(shapes: Shapes) -> str:
    return ", ".join(f"{key} {list(map(int, shape))}" for key, shape in shapes.items())


def _is_inexact(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.BatchNormalization):
        return layer.trainable  # A frozen one uses its stored moments.
    return any(word in base.__name__ for base in type(layer).__mro__ for word in _INEXACT)
