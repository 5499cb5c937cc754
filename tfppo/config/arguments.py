"""An environment's keyword arguments as JSON, from which they come back with their types.

What JSON lacks is an object with one key: `{"$tuple": [3, 3]}`, `{"$float32": [0.5]}`.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfppo.config.imports import PYTHON_OBJECT, name_of

_ARRAYS = {f"${np.dtype(code).name}": np.dtype(code) for code in "?bhiqBHIQefdU"}
_KINDS: dict[str, Any] = {"$tuple": tuple, "$dict": dict, "$path": Path}


def encode(value: object) -> object:
    """JSON's types. Of any other object, only a name is kept."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return list(map(encode, value))
    if type(value) is tuple:
        return {"$tuple": encode(list(value))}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {"$dict": encode(list(map(list, value.items())))}
    if isinstance(value, np.ndarray) and (key := f"${np.dtype(value.dtype.type).name}") in _ARRAYS:
        return {key: value.tolist()}
    if isinstance(value, Path):
        return {"$path": str(value)}
    return {"$object": name_of(value)}


def decode(found: dict[str, Any]) -> object:
    """The `object_hook` that undoes `encode`."""
    if len(found) != 1:
        return found
    ((key, content),) = found.items()
    if key in _ARRAYS:
        return np.array(content, _ARRAYS[key])
    return _KINDS[key](content) if key in _KINDS else found


def is_lost(value: object) -> bool:
    """Whether a value that was read back holds a mere name in place of an object."""
    if isinstance(value, dict):
        return "$object" in value or is_lost(list(value.values()))
    if isinstance(value, list | tuple):
        return any(map(is_lost, value))
    return isinstance(value, str) and value == PYTHON_OBJECT


def untyped(arguments: Mapping[str, object]) -> object:
    """A form to compare them in, where a tuple or an array equals the list of its items."""

    def other(value: Any) -> object:
        return value.tolist() if hasattr(value, "tolist") else name_of(value)

    return json.loads(json.dumps(arguments, default=other, skipkeys=True))
