"""The user's network gets an input as integers if it uses that input as integers."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence

import keras

from tfppo.backend import private
from tfppo.networks.inputs import usage
from tfppo.networks.inputs.preprocessor import Preprocessor, integers_for
from tfppo.networks.settings import NetworkSettings
from tfppo.networks.user_network import NetworkLike, UserNetwork, make_network

#: Parts of the names of the operations that look a number up, and the place of that argument.
_LOOKUPS = {"Gather": 1, "OneHot": 0, "LookupTableFind": 1, "AsString": 0, "Bincount": 0}
_LOOKUP_LAYERS = ("Embedding", "CategoryEncoding", "IntegerLookup", "Hashing")

Keys = tuple[str, ...]


def connect(
    inputs: Mapping[str, Preprocessor], source: NetworkLike, settings: NetworkSettings
) -> UserNetwork:
    """The network of `source`, on inputs in the forms that it has a use for.

    It is first made to run on some form of them, and its graph then shows what it does with each.
    """

    @functools.cache
    def make(keys: Keys) -> keras.Layer:
        return make_network(source, integers_for(keys, inputs))

    def connected(keys: Keys) -> UserNetwork:
        return UserNetwork(integers_for(keys, inputs), source, make(keys), keys, settings)

    integers = tuple(key for key, each in inputs.items() if each.is_integer)
    if not (integers and settings.integer_inputs):
        return connected(())
    errors = []
    for keys in dict.fromkeys(_trials(inputs, integers, make)):
        try:
            network = connected(keys)
            break
        except Exception as error:
            errors.append(error)
    else:
        raise errors[0]
    blank = {key: each.blank() for key, each in integers_for(keys, inputs).items()}
    if settings.legacy_networks or not (readers := usage.readers(network, blank)):
        return network
    used = tuple(k for k in integers if _uses_integers(readers[k], inputs[k].one_hot, k in keys))
    if set(used) < set(keys):
        with contextlib.suppress(Exception):  # Then it does need them.
            return connected(used)
    return network if set(used) <= set(keys) else connected(used)


def _uses_integers(readers: Sequence[usage.Use], is_category: bool, as_tried: bool) -> bool:
    """Whether it is looked up or, where it would be scaled, compared exactly or cast to integer.

    One that enters a loop, a branch or a tf.function stays `as_tried`.
    """
    for op, place in readers:
        is_cast = op.type == "Cast" and op.outputs[0].dtype.is_integer
        if (
            any(word in op.type and place == index for word, index in _LOOKUPS.items())
            or (not is_category and (is_cast or op.type in ("Equal", "NotEqual")))
            or (as_tried and op.type.endswith(("Call", "While", "If")))
        ):
            return True
    return False


def _trials(
    inputs: Mapping[str, Preprocessor], integers: Keys, make: Callable[[Keys], keras.Layer]
) -> list[Keys]:
    """Choices of inputs to try as integers, likeliest first, since a trial may build a layer.

    With `legacy_networks`, the first that runs is final, so stored runs rely on this order.
    """
    ids = tuple(key for key in integers if inputs[key].is_ids)
    wide = tuple(k for k in ids if not inputs[k].one_hot or inputs[k].prepared_shape[-1] > 2**14)
    with contextlib.suppress(Exception):  # Its error comes again in the trial.
        layers = private.sublayers(network := make(wide))
        kinds = tuple(getattr(keras.layers, name) for name in _LOOKUP_LAYERS)
        if lookups := sum(isinstance(layer, kinds) for layer in layers):
            return [ids if lookups <= len(ids) else integers, ids, integers]
        steps = map(type, [*layers, *getattr(network, "operations", ())])
        opaque = ("Lambda", "OneHot", "MultiHot", "Take")
        plain = (
            x.__module__.startswith("keras.") and not x.__name__.startswith(opaque) for x in steps
        )
        if all(plain) or (len(inputs) > 1 and isinstance(network, keras.Sequential)):
            return [()]
    return [wide, ids, integers, ()]
