"""Decides which inputs reach the user's network as integers, and not scaled or one-hot."""

import contextlib
from collections.abc import Callable, Collection, Mapping

import keras

from tfppo.backend import private
from tfppo.networks.preprocessor import Preprocessor, integers_for
from tfppo.networks.user_network import NetworkLike, UserNetwork, make_network

_LOOKUPS = (
    keras.layers.Embedding,
    keras.layers.CategoryEncoding,
    keras.layers.IntegerLookup,
    keras.layers.Hashing,
)


def connect(inputs: Mapping[str, Preprocessor], source: NetworkLike) -> UserNetwork:
    """The network of `source`, with those of the `inputs` as integers that it has a use for.

    That is tried in this order: token ids and large categories, or every integer input if the
    network would otherwise have nothing to look up, and then none.
    """
    integers = [key for key, each in inputs.items() if each.is_integer]
    ids = [key for key in integers if inputs[key].is_ids]
    make = _maker(inputs, source)
    if not integers:
        return UserNetwork(inputs, source, make(()), ())
    choices = [ids, [] if ids else integers]
    with contextlib.suppress(Exception):  # Then its error comes again below.
        network = make(ids)
        if _looks_up(network):
            choices = [ids or integers, ids]
        elif _only_computes(network) or (len(inputs) > 1 and isinstance(network, keras.Sequential)):
            choices = [[]]
    errors = []
    for keys in dict.fromkeys(map(tuple, choices)):
        try:
            return UserNetwork(integers_for(keys, inputs), source, make(keys), keys)
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _maker(
    inputs: Mapping[str, Preprocessor], source: NetworkLike
) -> Callable[[Collection[str]], keras.Layer]:
    """Makes the network for some inputs as integers, once for each choice."""
    made: dict[tuple[str, ...], keras.Layer] = {}

    def make(keys: Collection[str]) -> keras.Layer:
        if tuple(keys) not in made:
            made[tuple(keys)] = make_network(source, integers_for(keys, inputs))
        return made[tuple(keys)]

    return make


def _looks_up(network: keras.Layer) -> bool:
    return any(isinstance(layer, _LOOKUPS) for layer in private.sublayers(network))


def _only_computes(network: keras.Layer) -> bool:
    """Whether it is a model of Keras' own layers, none of which turns ids into something else."""
    steps = [*private.sublayers(network), *getattr(network, "operations", ())]
    return all(
        isinstance(step, keras.Layer)
        and type(step).__module__.startswith("keras.")
        and not isinstance(step, keras.layers.Lambda)
        for step in steps
    )
