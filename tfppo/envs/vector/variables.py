"""The variables outside an environment that its code reads, such as `module.LEVEL`.

A worker process has its own copies of them, so it is sent whatever changes in the training process.
"""

import contextlib
import functools
import importlib
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import gymnasium

from tfppo.envs.adapters.carryover import refilled

#: A module's name or a class, with an attribute; a function, with the name of a global or the
#: index of a cell; or, with None, an argument that can only change in place.
Place = tuple[Any, str | int | None]
#: Of a value with more bytes than this, only the identity is watched.
_LARGEST = 2**20
_LIBRARIES = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2]


def find(things: Iterable[object]) -> list[Place]:
    """The variables of the user's functions and classes among `things`, and of all they name."""
    places: dict[object, Place] = {}
    todo, seen = list(things), {}
    while todo:
        if id(thing := todo.pop()) in seen:
            continue
        seen[id(thing)] = thing
        named: list[Place] = []
        if isinstance(thing, functools.partial):
            todo.append(thing.func)
            named = [(x, None) for x in (*thing.args, *thing.keywords.values())]
        elif isinstance(thing, FunctionType) and is_users(thing.__code__.co_filename):
            named = _named_by(thing)
        elif isinstance(thing, MethodType) or hasattr(type(thing), "__get__"):
            inside = ("__func__", "__self__", "__wrapped__", "fget", "func")
            todo += [getattr(thing, name, None) for name in inside]
        elif not isinstance(thing, type):
            todo.append(type(thing))
        elif thing.__module__ == "__main__" or is_users(_file(sys.modules.get(thing.__module__))):
            todo += [*thing.__bases__, *vars(thing).values()]
            data = (k for k, x in vars(thing).items() if not hasattr(type(x), "__get__"))
            named = [(thing, name) for name in data if not name.startswith(("__", "_abc"))]
        for owner, key in named:
            todo.append(value := get((owner, key)))
            is_definition = callable(value) and getattr(value, "__name__", "") == key
            if not (is_definition or isinstance(value, ModuleType | type | gymnasium.Space)):
                places[id(owner), key] = owner, key
    return list(places.values())


def get(place: Place) -> Any:
    owner, key = place
    if key is None:
        return owner
    if isinstance(key, int):
        with contextlib.suppress(ValueError):  # The cell is empty.
            return owner.__closure__[key].cell_contents
        return None
    if isinstance(owner, FunctionType):
        return owner.__globals__.get(key)
    return getattr(importlib.import_module(owner) if isinstance(owner, str) else owner, key, None)


def put(place: Place, value: Any, in_place: bool) -> None:
    (owner, key), old = place, get(place)
    if in_place and (value := refilled(old, value)) is not old and hasattr(old, "__dict__"):
        vars(old).update(vars(value))
    elif isinstance(key, int):
        owner.__closure__[key].cell_contents = value
    elif key and isinstance(owner, FunctionType):
        owner.__globals__[key] = value
    elif key:
        setattr(sys.modules[owner] if isinstance(owner, str) else owner, key, value)


class Watcher:
    """Notices which variables change. Those that cannot be pickled are not watched."""

    def __init__(self, places: Iterable[Place]) -> None:
        self.places: list[Place] = []
        self._last: list[tuple[object, bytes]] = []
        for place in places:
            with contextlib.suppress(Exception):
                cloudpickle.dumps(place)
                self._last.append((get(place), cloudpickle.dumps(get(place))[:_LARGEST]))
                self.places.append(place)

    def changes(self) -> dict[int, tuple[Any, bool]]:
        """By index of the place: the new value, and whether it is still the same object."""
        changed = {}
        for index, (old, before) in enumerate(self._last):
            value = get(self.places[index])
            if value is not old or len(before) < _LARGEST:
                self._last[index] = value, (data := cloudpickle.dumps(value)[:_LARGEST])
                if value is not old or data != before:
                    changed[index] = value, value is old
        return changed


def _named_by(function: FunctionType) -> list[Place]:
    """A function that workers import has its module's globals. Any other takes copies with it."""
    names, module = sorted(_names(function.__code__)), function.__globals__.get("__name__", "")
    imported = module != "__main__" and module in sys.modules and "<" not in function.__qualname__
    owner = module if imported else function
    places: list[Place] = [(owner, name) for name in names if name in function.__globals__]
    places += [(function, index) for index in range(len(function.__closure__ or ()))]
    modules: list[Any] = [*map(sys.modules.get, names), *map(get, places)]
    for each in modules:  # It grows by the modules that these name in turn.
        if is_users(_file(each)) and each.__name__ in sys.modules:
            found = {name: vars(each)[name] for name in names if name in vars(each)}
            places += [(each.__name__, name) for name in found]
            modules += [x for x in found.values() if all(x is not other for other in modules)]
    return places


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return {name for name in code.co_names if not name.startswith("__")}.union(*inner)


def _file(module: object) -> str | None:
    return vars(module).get("__file__") if isinstance(module, ModuleType) else None


@functools.cache
def is_users(file: str | None) -> bool:
    """Whether code lies outside the standard library, the installed packages and tfppo."""
    if not file or file.startswith("<frozen") or "-packages" in file:
        return False
    return not any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)
