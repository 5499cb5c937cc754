"""The attributes that an environment carries from one episode into the next, such as a counter.

A replay from the episode's seed cannot restore those, so a checkpoint stores them: numbers, text,
small arrays, flat containers and random generators, of the environment, its wrappers and the
objects from its own package that it holds.
"""

import collections
import contextlib
import copy
import functools
import pickle
import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfppo.envs.adapters.kinds import Env, layers
from tfppo.storage import plain

_SCALARS = (type(None), bool, int, float, str, tuple, np.number, np.bool_)
_CONTAINERS = (list, dict, set, collections.deque)
_MOST_ELEMENTS = 10_000
_DEPTH = 2

#: By path, as `0.game.last_action` in the innermost layer: the owner, the value and its contents.
Snapshot = dict[str, tuple[object, Any, Any]]


class Stored(NamedTuple):
    """One attribute as a checkpoint holds it."""

    contents: Any
    is_numpy_scalar: bool
    #: The environment changes this object itself, so others may hold it too.
    in_place: bool


def snapshot(env: Env) -> Snapshot:
    found: Snapshot = {}
    for index, layer in enumerate(layers(env)):
        _read(layer, str(index), _DEPTH, found)
    return found


def changes(before: Snapshot, after: Snapshot) -> dict[str, Stored]:
    """The attributes that differ in `after`, for `assign`."""
    changed = {}
    for path, (_, value, contents) in after.items():
        _, old, old_contents = before.get(path, (None, ..., ...))
        items = contents.values() if isinstance(contents, dict) else contents
        flat = not isinstance(value, _CONTAINERS) or all(isinstance(x, _SCALARS) for x in items)
        if flat and contents is not old_contents:
            with contextlib.suppress(TypeError, AttributeError, pickle.PicklingError):
                stored = Stored(plain.encode(contents), isinstance(value, np.generic), value is old)
                if type(old) is not type(value) or _bytes(old_contents) != _bytes(contents):
                    changed[path] = stored
    return changed


def assign(env: Env, values: Mapping[str, Stored]) -> None:
    """Sets the attributes that `changes` found, as far as `env` has their owners."""
    now = snapshot(env)
    owners = {path.rpartition(".")[0]: owner for path, (owner, _, _) in now.items()}
    for path, (contents, is_numpy_scalar, in_place) in values.items():
        prefix, _, name = path.rpartition(".")
        if prefix in owners:
            value, old = plain.decode(contents), vars(owners[prefix]).get(name)
            if isinstance(old, _CONTAINERS) and not in_place:
                old = copy.copy(old)  # It keeps its class, and whoever else holds it is unharmed.
            if is_numpy_scalar:
                value = (type(old) if isinstance(old, np.generic) else np.asarray)(value)[()]
            elif in_place or not isinstance(old, np.ndarray):
                value = refilled(old, value)
            vars(owners[prefix])[name] = value


def refilled(old: Any, new: Any) -> Any:
    """`old` with the contents of `new`, if it can take them, and otherwise `new`."""
    if isinstance(old, np.random.Generator) and isinstance(new, dict):
        old.bit_generator.state = new
    elif isinstance(old, np.random.RandomState | random.Random) and isinstance(new, tuple):
        (old.setstate if isinstance(old, random.Random) else old.set_state)(new)
    elif isinstance(old, np.ndarray) and old.flags.writeable and old.shape == np.shape(new):
        old[...] = new
    elif isinstance(old, _CONTAINERS) and isinstance(old, type(new)):
        old.clear()
        (old.update if isinstance(old, dict | set) else old.extend)(new)
    else:
        return new
    return old


def _read(owner: object, prefix: str, depth: int, found: Snapshot) -> None:
    for name, value in vars(owner).items():
        reader = _reader(type(value), type(owner))
        if reader is _read:
            if depth:
                _read(value, f"{prefix}.{name}", depth - 1, found)
        elif reader and (contents := reader(value)) is not ...:
            found[f"{prefix}.{name}"] = owner, value, contents


@functools.cache
def _reader(kind: Any, owner: Any) -> Callable[..., Any] | None:
    """What copies the contents of a value of this `kind`, or gives `...` if they are too large."""
    if issubclass(kind, _SCALARS):
        is_plain = kind in _SCALARS or issubclass(kind, np.generic)  # No enum, no named tuple.
        return (lambda x: x) if is_plain else None
    if kind is np.ndarray:
        return lambda x: x.copy() if x.size <= _MOST_ELEMENTS else ...
    if issubclass(kind, _CONTAINERS):
        return lambda x: x.copy() if len(x) <= _MOST_ELEMENTS else ...
    if issubclass(kind, np.random.Generator):
        return lambda x: x.bit_generator.state
    if kind in (np.random.RandomState, random.Random):
        return kind.getstate if kind is random.Random else kind.get_state
    packages = {base.__module__.partition(".")[0] for base in owner.__mro__}
    is_own = kind.__module__.partition(".")[0] in packages - {"builtins", "abc", "gymnasium"}
    return _read if is_own and kind.__dictoffset__ and not hasattr(kind, "unwrapped") else None


def _bytes(contents: object) -> bytes:
    return pickle.dumps(contents) if not isinstance(contents, np.ndarray) else contents.tobytes()
