"""A user's own values in a form that an archive can hold, and back with their types intact."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def encode(value: object) -> Any:
    """JSON's types and arrays. Raises a `TypeError` for what is not data, such as a function."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, collections.deque):
        return {"deque": list(map(encode, value)), "maxlen": value.maxlen}
    for name, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            return {name: list(map(encode, value))}
    if isinstance(value, complex | np.complexfloating):
        return {"complex": [float(value.real), float(value.imag)]}
    if hasattr(value, "__array__") and (array := np.array(value)).dtype.kind in "biufcSU":
        return array.item() if isinstance(value, np.generic) else array
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def decode(stored: Any) -> Any:
    match stored:
        case {"dict": pairs}:
            return {decode(key): decode(item) for key, item in pairs}
        case {"deque": items, "maxlen": maxlen}:
            return collections.deque(map(decode, items), maxlen)
        case {"complex": parts}:
            return complex(*parts)
        case dict():
            ((name, items),) = stored.items()
            return _SEQUENCES[name](map(decode, items))
        case np.ndarray():
            return stored.copy()
    return stored
