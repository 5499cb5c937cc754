"""Decides which inputs reach the user's network as integers, and not scaled or one-hot."""

import contextlib
import warnings
from collections.abc import Callable, Collection, Mapping

import keras

from tfppo.backend import graphs, private
from tfppo.networks.inputs.preprocessor import Preprocessor, integers_for
from tfppo.networks.user_network import NetworkLike, UserNetwork, make_network

_LOOKUPS = (
    keras.layers.Embedding,
    keras.layers.CategoryEncoding,
    keras.layers.IntegerLookup,
    keras.layers.Hashing,
)
#: The other layers and operations of Keras' that may want integers.
_FOR_IDS = ("Lambda", "OneHot", "MultiHot", "Take")
#: Up to this many entries, a network with no layer for ids is taken to want them one-hot.
_MOST_ONE_HOT = 2**14


def connect(inputs: Mapping[str, Preprocessor], source: NetworkLike) -> UserNetwork:
    """The network of `source`, with those of the `inputs` as integers that it has a use for.

    Token ids go to any network that may look them up. Categories go to one that has a layer for
    that, or if they are too many to be one-hot. If the network fails on them, it gets the others.
    """
    integers = [key for key, each in inputs.items() if each.is_integer]
    make = _maker(inputs, source)
    if not integers:
        return UserNetwork(inputs, source, make(()), ())
    ids = [key for key in integers if inputs[key].is_ids]
    sure = [k for k in ids if not inputs[k].one_hot or inputs[k].prepared_shape[0] > _MOST_ONE_HOT]
    choices = [sure, ids, integers, []]
    with contextlib.suppress(Exception):  # Then its error comes again below.
        network = make(sure)
        if lookups := sum(isinstance(x, _LOOKUPS) for x in private.sublayers(network)):
            choices = [ids if lookups <= len(ids) else integers, ids]
        elif _only_computes(network) or (len(inputs) > 1 and isinstance(network, keras.Sequential)):
            choices = [[]]
    errors = []
    for keys in dict.fromkeys(map(tuple, choices)):
        try:
            connected = UserNetwork(chosen := integers_for(keys, inputs), source, make(keys), keys)
        except Exception as error:
            errors.append(error)
        else:
            _warn_if_taken_as_numbers(connected, chosen)
            return connected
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


def _only_computes(network: keras.Layer) -> bool:
    """Whether it is a model of Keras' own layers and operations, none of which looks ids up."""
    steps = [*private.sublayers(network), *getattr(network, "operations", ())]
    return all(
        type(step).__module__.startswith("keras.") and not type(step).__name__.startswith(_FOR_IDS)
        for step in steps
    )


def _warn_if_taken_as_numbers(network: UserNetwork, inputs: Mapping[str, Preprocessor]) -> None:
    def run() -> object:
        return network.call({key: each.blank() for key, each in inputs.items()})

    operations = graphs.operations(graphs.trace(run).graph) if network.integer_keys else None
    if operations and not any("Gather" in op.type or op.type == "OneHot" for op in operations):
        warnings.warn(
            f"The network {network.label} gets {', '.join(network.integer_keys)} as integers, "
            "and looks nothing up. To have them standardised or one-hot, add --nointeger_inputs.",
            stacklevel=2,
        )
