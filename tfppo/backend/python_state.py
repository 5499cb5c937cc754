"""Notices when a Python value that a traced function read has changed.

A trace keeps such values as constants. So the user's code is searched for what it can reach: the
globals, closures and defaults of its functions, the attributes that it names, and what those hold.
"""

import collections
import contextlib
import dis
import functools
import inspect
import itertools
import numbers
import sys
import types
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfppo.backend import private
from tfppo.errors import UsageError

#: The members through which tfppo, Keras or Python use a part.
_MEMBERS = frozenset(
    {"__call__", "__getattr__", "__getitem__", "call", "forward", "distribution", "decide"}
    | {"after_memory", "unroll", "get_initial_state", "initial", "observe", "transition"}
    | {"sample", "mode", "log_prob", "entropy", "kl", "update_step", "max_episode_steps"}
)
#: Packages whose code is not searched. Our examples and tensor environments are searched.
_LIBRARIES = {"tfppo", "tensorflow", "tensorflow_probability", "keras", "numpy", "scipy", "jax"}
_LIBRARIES |= {"jaxlib", "flax", "gymnax", "brax", "mujoco", "mujoco_playground"}
_PLAIN = (numbers.Number, str, bytes, np.generic, types.NoneType)
#: An object that makes up its attributes has no end.
_MOST_OBJECTS = 20_000
_ADVICE = "Keep it in a keras.Variable(..., trainable=False), and call its assign()."


class _Read(NamedTuple):
    name: str
    get: Callable[[], list[Any]]
    values: list[Any]

    def has_changed(self) -> bool:
        now = self.get()
        return len(now) != len(self.values) or not all(map(_same, now, self.values))


class PythonState:
    """What the code of some `parts` can read: functions, classes, layers or other objects."""

    def __init__(self, parts: Callable[[], Iterable[object]]) -> None:
        self._parts = parts
        self._reads: list[_Read] | None = None
        self._has_tf_function = False
        self._changes = 0

    @property
    def suits_xla(self) -> bool:
        """XLA never frees what it has compiled, so values that keep changing must do without it."""
        return self._changes <= 10

    def has_changed(self) -> bool:
        """Whether the parts have yet to be traced, or a value has changed since they were."""
        return self._reads is None or any(map(_Read.has_changed, self._reads))

    def is_stale(self) -> bool:
        """The same, for a caller that then compiles anew. It refuses what that would not follow."""
        if self._reads is None:
            return True
        changed = next(filter(_Read.has_changed, self._reads), None)
        if changed is None:
            return False
        if self._has_tf_function:
            raise UsageError(
                f"{changed.name} has changed, but a tf.function or a jax.jit keeps the value that "
                f"it first saw. {_ADVICE} Or leave that out: tfppo compiles your code itself."
            )
        self._reads, self._changes = None, self._changes + 1
        if self._changes == 3:
            problem = f"{changed.name} keeps changing, and each change takes seconds to compile."
            warnings.warn(f"{problem} {_ADVICE}", stacklevel=2)
        return True

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Records the values. What the traced code changes itself, such as a counter, is left out.

        A float that it changes is refused, since that is a schedule which would stand still.
        """
        search = _Search(self._parts())
        yield
        for read in filter(_Read.has_changed, () if search.calls_python else search.reads):
            if [type(value) for value in read.values] == [float]:
                raise UsageError(
                    f"{read.name} is changed by code that is compiled, and so runs only once. "
                    f"Change it in a callback. {_ADVICE}"
                )
        self._reads = [read for read in search.reads if not read.has_changed()]
        self._has_tf_function = search.has_tf_function


class _Search:
    """Finds the `reads`. Any name in the code is looked up on any object, so none is missed."""

    def __init__(self, parts: Iterable[object]) -> None:
        self.has_tf_function = False
        self._names, known, parts = set(_MEMBERS), 0, list(parts)
        while known < len(self._names):
            known = len(self._names)
            seen: dict[int, object] = {}  # Kept alive, so that no id is used twice.
            self.reads: list[_Read] = []
            self._queue = collections.deque(("", part) for part in parts)
            while self._queue and len(seen) < _MOST_OBJECTS:
                name, value = self._queue.popleft()
                if id(value) not in seen:
                    seen[id(value)] = value
                    self._visit(name, value)
        #: Whether some of the code runs at every call after all.
        self.calls_python = not self._names.isdisjoint({"numpy_function", "py_function"})

    def _follow(self, name: str, values: Iterable[object]) -> None:
        self._queue.extend((name, value) for value in values if not isinstance(value, _PLAIN))

    def _watch(self, name: str, get: Callable[[], list[Any]]) -> None:
        self.reads.append(_Read(name, get, values := get()))
        self._follow(name, values)

    def _visit(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            self._watch(name, lambda: [zlib.crc32(value.tobytes())])
        elif isinstance(value, dict):
            self._watch(name, lambda: [*value, *value.values()])
        elif isinstance(value, tuple):
            self._follow(name, value)
        elif isinstance(value, list | set | collections.deque):
            self._watch(name, lambda: list(value))
        elif isinstance(value, functools.partial):
            self._follow(name, [value.func, value.args, value.keywords])
        elif isinstance(value, types.MethodType):
            self._follow(name, [value.__func__, value.__self__])
        elif isinstance(value, tf.types.experimental.PolymorphicFunction):
            self.has_tf_function = True
            self._follow(name, [value.python_function])
        elif type(value).__name__ == "PjitFunction":  # What jax.jit returns.
            if _is_users(str(getattr(value.__wrapped__, "__module__", ""))):
                self.has_tf_function = True
                self._follow(name, [value.__wrapped__])
        elif isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.ModuleType):
            if _is_users(value.__name__):
                self._watch_attributes(value, self._names & vars(value).keys())
        elif not isinstance(value, tf.Tensor | tf.Variable | keras.Variable):
            self._visit_object(value)

    def _visit_function(self, function: types.FunctionType) -> None:
        namespace, code = function.__globals__, function.__code__
        self._follow("", [getattr(function, "__wrapped__", None)])
        if not _is_users(namespace.get("__name__", "")):
            return
        for step in _instructions(code):
            if step.opname == "LOAD_GLOBAL":
                self._watch(step.argval, functools.partial(_entry, namespace, step.argval))
            elif step.opname == "IMPORT_NAME":
                self._follow("", [sys.modules.get(step.argval)])
            elif isinstance(step.argval, str) and "FAST" not in step.opname:
                self._names.add(step.argval)  # An attribute, or text that getattr may be given.
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch(name, functools.partial(_attribute, cell, "cell_contents"))
        self._follow(function.__name__, [function.__defaults__, function.__kwdefaults__])

    def _visit_object(self, value: object) -> None:
        kind = value if isinstance(value, type) else type(value)
        own = getattr(value, "__dict__", {})
        is_keras = any(str(base.__module__).startswith("keras.") for base in kind.__mro__)
        if is_keras and value is not kind:
            self._visit_keras(value)
        is_users = _is_users(str(kind.__module__))
        for name in sorted(self._names):
            member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
            is_slot = inspect.ismemberdescriptor(member)
            if isinstance(member, property):
                self._follow(name, [member.fget])
                if not is_keras and isinstance(member.fget, types.FunctionType):
                    self._names.update(member.fget.__code__.co_names)  # As for `agent.timesteps`.
            elif name not in own and hasattr(member, "__get__") and not is_slot:
                self._follow(name, [getattr(member, "__func__", member)])
            elif is_users or name in own or member is not None:
                self._watch_attributes(value, [name])

    def _visit_keras(self, value: object) -> None:
        """Keras' own code reads public numbers, such as a rate, and calls what it was given."""
        public = {name: x for name, x in vars(value).items() if not name.startswith("_")}
        if not type(value).__module__.startswith("tfppo.networks"):
            self._watch_attributes(value, [k for k, x in public.items() if type(x) in (int, float)])
        self._follow("", (x for k, x in public.items() if callable(x) and "initializer" not in k))
        self._follow("arguments", [public.get("arguments")])  # Those of a Lambda layer.
        self._follow("", private.sublayers(value) if isinstance(value, keras.Layer) else ())

    def _watch_attributes(self, owner: object, names: Iterable[str]) -> None:
        named = owner if isinstance(owner, type | types.ModuleType) else type(owner)
        for name in names:
            self._watch(f"{named.__name__}.{name}", functools.partial(_attribute, owner, name))


def _entry(namespace: dict[str, Any], name: str) -> list[Any]:
    return [namespace.get(name)]


def _attribute(owner: object, name: str) -> list[Any]:
    try:
        return [getattr(owner, name)]
    except (AttributeError, KeyError, ValueError):  # The last is an empty cell's.
        return []


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions and comprehensions inside it."""
    inner = (_instructions(each) for each in code.co_consts if inspect.iscode(each))
    return itertools.chain(dis.get_instructions(code), *inner)


def _is_users(module: str) -> bool:
    package = module.partition(".")[0]
    is_library = package in _LIBRARIES or package in sys.stdlib_module_names
    return not is_library or module.startswith(("tfppo.examples", "tfppo.tensor."))


def _same(now: object, before: object) -> bool:
    if now is before:
        return True
    return type(now) is type(before) and isinstance(now, _PLAIN) and now == before
