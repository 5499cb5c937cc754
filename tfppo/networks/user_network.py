"""The user's own Keras network, in the encoder's place."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfppo.backend import private
from tfppo.config.imports import label, required_parameters
from tfppo.errors import UsageError, brief
from tfppo.networks import batch_norm
from tfppo.networks.inputs.preprocessor import Preprocessor
from tfppo.networks.layer import Layer, Tensors, flatten
from tfppo.networks.row_noise import RowNoise
from tfppo.networks.settings import NetworkSettings

#: A Keras model or layer, or a function that makes one from nothing or from the `keras.Input`s.
NetworkLike: TypeAlias = keras.Layer | Callable[..., object]
Inputs = Mapping[str, Preprocessor]


class UserNetwork(Layer):
    """Gives the `network` of a `source` its inputs in the form it takes, and names its outputs.

    It takes the inputs of the `integer_keys` as they are.
    """

    def __init__(
        self,
        inputs: Inputs,
        source: NetworkLike,
        network: keras.Layer,
        integer_keys: Collection[str],
        settings: NetworkSettings,
    ) -> None:
        super().__init__(name="encoder", autocast=False)
        self.label, self.network, self.integer_keys = label(source), network, tuple(integer_keys)
        self.is_exact, self.is_legacy = settings.exact_layers, settings.legacy_networks
        self._arrange = _wire(self.network, inputs)
        try:
            self.call({key: preprocessor.blank() for key, preprocessor in inputs.items()})
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"The network failed on its inputs, {_listed(inputs)}. {cause_of(error)}"
            ) from error
        self.built = True

    def call(self, inputs: Tensors, training: bool = False, late: bool = False) -> Tensors:
        if late:
            result = self.network.after_memory(dict(inputs))
        else:
            result = self.network(self._arrange(inputs), training=training)
        outputs = dict(result) if isinstance(result, Mapping) else {"features": result}
        if not all(map(tf.is_tensor, outputs.values())):
            raise UsageError(
                f"The network {self.label} must return one tensor of features, [rows, ...], or a "
                "dict of tensors such as features, logits and value."
            )
        return {name: _as_output(name, x) for name, x in outputs.items()}

    def run(
        self,
        inputs: Tensors,
        noise: RowNoise | None,
        training: bool,
        late: bool = False,
        calls: batch_norm.Calls | None = None,
    ) -> Tensors:
        """If exact, dropout draws from `noise`, and batch normalisation uses its stored moments."""
        if not self.is_exact:  # Then only a check brings noise, and it must move no moments.
            return self(inputs, training=training and noise is None, late=late)
        with batch_norm.stored_moments(self, calls), private.drawing_from(noise):
            return self(inputs, training=training, late=late)

    def after_memory(self, outputs: Tensors, noise: RowNoise | None, training: bool) -> Tensors:
        """What the network's method of this name, if any, makes of the memory's `features`."""
        if not hasattr(self.network, "after_memory"):
            return {}
        return self.run(outputs, noise, training and not self.is_legacy, late=True)


def cause_of(error: Exception) -> str:
    """An error from inside a Keras layer, without the colours and the dump of its arguments."""
    cause = re.sub(r"(?s)\x1b\[\d+m|Arguments received.*", "", str(error))
    return f"{type(error).__name__}: {brief(cause, 500)}"


def make_network(function: NetworkLike, inputs: Inputs) -> keras.Layer:
    if isinstance(function, keras.Layer):
        return function
    if not callable(function):
        raise UsageError(
            f"The network must be a Keras model, or a function that makes one, not {function!r}."
        )
    required = required_parameters(function)
    if len(required) > (0 if inspect.isclass(function) else 1):
        raise UsageError(
            f"The network cannot be made without {', '.join(required)}. Write a function that "
            "takes no argument, or only the Keras inputs."
        )
    symbols = {
        key: keras.Input(each.prepared_shape, dtype=each.prepared_dtype, name=key)
        for key, each in inputs.items()
    }
    network = function(_unwrap(symbols)) if required else function()
    results = list(network.values()) if isinstance(network, Mapping) else [network]
    if results and all(isinstance(each, keras.KerasTensor) for each in results):
        # Keras refuses a model with idle inputs.
        used = {id(x): x for each in results for x in keras.utils.get_source_inputs(each)}
        return keras.Model(list(used.values()), network)
    if not isinstance(network, keras.Layer):
        raise UsageError(
            f"The network's function {label(function)} must return a Keras model, one tensor of "
            f"features or a dict of tensors, not {brief(repr(network))}."
        )
    return network


def _wire(network: keras.Layer, inputs: Inputs) -> Callable[[Tensors], Any]:
    """The function from our inputs, by name, to what `network` is called with.

    A Functional model gets those that it names, in full or by their key. One with a single unnamed
    input, and a Sequential, get the only input or else all of them side by side. Any other gets the
    only input, or the dict.
    """
    if not isinstance(network, keras.Function | keras.Sequential):
        return _unwrap
    if isinstance(network, keras.Sequential):
        return _side_by_side(inputs)
    known = {alias: key for key in reversed(list(inputs)) for alias in inputs[key].aliases}
    known |= {key: key for key in inputs}
    declared = network.input
    if isinstance(declared, Mapping):
        names = {name: name for name in declared}
    else:
        names = keras.tree.map_structure(lambda symbol: symbol.name, declared)
    unknown = [name for name in keras.tree.flatten(names) if name not in known]
    if not unknown:
        return lambda tensors: keras.tree.map_structure(lambda name: tensors[known[name]], names)
    if len(network.inputs) > 1:
        raise UsageError(
            f"The network has an input called {unknown[0]}. Name each after one of "
            f"{_listed(inputs)}."
        )
    join = _side_by_side(inputs)
    return lambda tensors: keras.tree.pack_sequence_as(declared, [join(tensors)])


def _side_by_side(inputs: Inputs) -> Callable[[Tensors], tf.Tensor]:
    if len(inputs) == 1:
        return _unwrap
    keys = list(inputs)
    return lambda tensors: tf.concat([flatten(tf.cast(tensors[k], tf.float32)) for k in keys], 1)


def _unwrap(inputs: Mapping[str, tf.Tensor]) -> tf.Tensor | Tensors:
    return next(iter(inputs.values())) if len(inputs) == 1 else dict(inputs)


def _listed(inputs: Inputs) -> str:
    shapes = (
        f"{key} {[n and int(n) for n in each.prepared_shape]}" for key, each in inputs.items()
    )
    return brief(", ".join(shapes), 400)


def _as_output(name: str, x: tf.Tensor) -> tf.Tensor:
    """Numbers as float32, and the features flat."""
    if name == "features":
        return tf.cast(flatten(x) if len(x.shape) else x, tf.float32)
    return tf.cast(x, tf.float32) if x.dtype.is_floating else x
