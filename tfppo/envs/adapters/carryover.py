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
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfppo.envs.adapters.kinds import Env, layers
from tfppo.storage import plain

_SCALARS = (type(None), bool, int, float, str, tuple, np.number, np.bool_)
_PLAIN = frozenset(_SCALARS[:-2])
_CONTAINERS = (list, dict, set, collections.deque)
_MOST_ELEMENTS = 10_000
_DEPTH = 2

#: By the path of each owner, such as `0.game` inside the innermost layer: the owner, its
#: attributes, and the contents of those that can change in place.
Snapshot = dict[str, tuple[object, dict[str, Any], dict[str, Any]]]


class Stored(NamedTuple):
    """One attribute as a checkpoint holds it."""

    contents: Any
    is_numpy_scalar: bool
    #: The environment changes this object itself, so others may hold it too.
    in_place: bool


def snapshot(env: Env) -> Snapshot:
    found: Snapshot = {}
    copies: dict[int, Any] = {}
    for index, layer in enumerate(layers(env)):
        _read(layer, str(index), _DEPTH, found, copies)
    return found


def first_snapshot(env: Env) -> Snapshot:
    """Reading `vars` slows an object's attributes in CPython, until its dict has lost an item."""
    found = snapshot(env)
    for attributes in (vars(owner) for owner, names, _ in found.values() if names):
        attributes.update([attributes.popitem()])
    return found


def changes(before: Snapshot, after: Snapshot) -> dict[str, Stored]:
    """The attributes that differ in `after`, for `assign`."""
    changed = {}
    for path, (old, old_contents), (value, contents) in _candidates(before, after):
        items = contents.values() if isinstance(contents, dict) else contents
        if not isinstance(value, _CONTAINERS) or all(isinstance(x, _SCALARS) for x in items):
            in_place = value is old and isinstance(value, (np.ndarray, *_CONTAINERS))
            with contextlib.suppress(TypeError, AttributeError, pickle.PicklingError):
                if type(old) is not type(value) or _differ(old_contents, contents):
                    encoded = plain.encode(contents)
                    changed[path] = Stored(encoded, isinstance(value, np.generic), in_place)
    return changed


def assign(env: Env, values: Mapping[str, Stored]) -> None:
    """Sets the attributes that `changes` found, as far as `env` has their owners."""
    owners = {prefix: owner for prefix, (owner, _, _) in snapshot(env).items()}
    for path, (contents, is_numpy_scalar, in_place) in values.items():
        prefix, _, name = path.rpartition(".")
        if prefix in owners:
            value, old = plain.decode(contents), vars(owners[prefix]).get(name)
            if isinstance(old, _CONTAINERS) and not in_place:
                old = copy.copy(old)  # It keeps its class, and whoever else holds it is unharmed.
            if is_numpy_scalar:
                value = np.asarray(value, old.dtype if isinstance(old, np.generic) else None)[()]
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


def _read(owner: object, prefix: str, depth: int, found: Snapshot, copies: dict[int, Any]) -> None:
    """This runs before every episode, so it leaves all that it can to `changes`.

    `copies` has the contents by `id`, since several owners often share a random generator.
    """
    found[prefix] = _, attributes, contents = owner, vars(owner).copy(), {}
    for name, value in attributes.items():
        if type(value) not in _PLAIN and (reader := _reader(type(value), type(owner))):  # type: ignore[arg-type]
            if reader is not _read:
                if id(value) not in copies:
                    copies[id(value)] = reader(value)
                contents[name] = copies[id(value)]
            elif depth:
                _read(value, f"{prefix}.{name}", depth - 1, found, copies)


def _candidates(before: Snapshot, after: Snapshot) -> Iterator[tuple[str, Any, Any]]:
    """The paths whose contents are not the very same, each with both values and contents."""
    for prefix, (_, attributes, contents) in after.items():
        _, old, old_contents = before.get(prefix, (None, {}, {}))
        for name, value in attributes.items():
            now = value if type(value) in _PLAIN else contents.get(name, ...)
            if now is not ... and now is not (then := old_contents.get(name, old.get(name, ...))):
                yield f"{prefix}.{name}", (old.get(name, ...), then), (value, now)


@functools.cache
def _reader(kind: Any, owner: Any) -> Callable[..., Any] | None:
    """What copies the contents of a value of this `kind`, or gives `...` if they are too large."""
    if issubclass(kind, _SCALARS):
        return kind if issubclass(kind, np.generic) else None  # No enum, no named tuple.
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
    has_attributes = kind.__dictoffset__ and not issubclass(kind, type)
    return _read if is_own and has_attributes and not hasattr(kind, "unwrapped") else None


def _differ(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return True
    if isinstance(new, np.ndarray):
        return old.shape != new.shape or old.tobytes() != new.tobytes()
    if isinstance(new, tuple):  # A generator's state has an array, which is slow to pickle.
        return len(old) != len(new) or any(map(_differ, old, new))
    return old != new if type(new) in _PLAIN else pickle.dumps(old) != pickle.dumps(new)
