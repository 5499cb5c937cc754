"""The user's code in settings: from an object to its `module:callable`, and back."""

import contextlib
import functools
import importlib
import importlib.machinery
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from tfppo.errors import NotFoundError, UsageError, did_you_mean, missing_extra

Result = TypeVar("Result")

#: Stands in stored settings for a Python object that has no importable name.
PYTHON_OBJECT = "python:object"
#: An `env` that begins with this names a Unity build, which is a program, or the editor.
UNITY = "unity/"

#: A command sets this. The working directory then stays on `sys.path` once it has been needed.
owns_process = False

#: The extra that brings each module.
EXTRAS = {
    "ale_py": "atari",
    "brax": "jax",
    "dm_control": "dm_control",
    "gymnax": "jax",
    "highway_env": "highway",
    "jax": "jax",
    "minatar": "minatar",
    "minigrid": "minigrid",
    "mo_gymnasium": "multiobjective",
    "mpe2": "multiagent",
    "mujoco_playground": "jax",
    "onnxruntime": "onnx",
    "pettingzoo": "multiagent",
    "popgym": "popgym",
    "shimmy": "dm_control",
    "tf2onnx": "onnx",
}


def name_of(thing: object) -> str:
    """The `module:callable` that imports `thing` in another process, if there is one."""
    if isinstance(thing, str):
        return thing
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "<")
    if module in (None, "__main__") or "<" in name or inspect.ismethod(thing):
        return PYTHON_OBJECT
    return f"{module}:{name}"


def load(name: str, setting: str) -> Any:
    """The object that `module:callable` names. `setting` is where the name came from."""
    if name == PYTHON_OBJECT:
        raise NotFoundError(
            f"This run's {setting} was a Python object with no importable name. "
            "Pass it again, to tfppo.PPO.load, or define it in a module."
        )
    module_name, _, attribute = name.partition(":")
    module = import_module(module_name)
    try:
        found = functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        hint = did_you_mean(attribute, dir(module))
        problem = f"`{setting}={name}`: {module_name} has no {attribute}.{hint}"
        raise NotFoundError(problem) from None
    if not (callable(found) or hasattr(found, "on_update")):  # A callback need not be callable.
        raise UsageError(
            f"`{setting}={name}` is a {type(found).__name__}, which cannot be called. "
            "Name a function or a class."
        )
    return found


def import_module(name: str, users: bool = True) -> ModuleType:
    """Imports a module. If it is the user's, it may lie in the working directory."""
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise UsageError(f"{name!r} is not a module's name. Write folder.file, without .py.")
    try:
        with _looking_here(name.partition(".")[0]) if users else contextlib.nullcontext():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package in EXTRAS:
            raise missing_extra(f"The module {package}", EXTRAS[package]) from None
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        hint = " Leave out the .py." if name.endswith(".py") else ""
        problem = f"There is no module {name}, here or among the packages.{hint}"
        raise NotFoundError(problem) from None


@contextlib.contextmanager
def _looking_here(package: str) -> Iterator[None]:
    """Searches the working directory first, if `package` lies in it."""
    here = os.getcwd()
    if here in sys.path or not importlib.machinery.PathFinder.find_spec(package, [here]):
        yield
        return
    sys.path.insert(0, here)
    try:
        yield
    finally:
        if not owns_process:
            sys.path.remove(here)


def parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Those of a call. For a class they are its `__init__`'s, whatever its `__new__` takes."""
    if inspect.isclass(function):
        function = functools.partial(function.__init__, None)
    return dict(inspect.signature(function).parameters)


def required_parameters(function: Callable[..., object]) -> list[str]:
    """The parameters that a call of `function` cannot leave out."""
    return [
        each.name
        for each in parameters(function).values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def call_with(function: Callable[..., Result], **offered: object) -> Callable[..., Result]:
    """`function` with those of the `offered` keyword arguments that it asks for by name."""
    wanted = parameters(function).keys()
    bound = getattr(function, "keywords", {})
    return functools.partial(function, **{k: offered[k] for k in wanted & offered.keys() - bound})


def label(part: object) -> str:
    """What a message calls a part of the user's."""
    part = getattr(part, "func", part)
    return getattr(part, "__name__", type(part).__name__).strip("<>")


def python_command(module: str) -> list[str]:
    """Like `python -m module`, but no file in the working directory can stand in for a library."""
    path = f"sys.path[:] = [*filter(None, sys.path), {str(Path(__file__).parents[2])!r}]"
    run = f"runpy.run_module({module!r}, run_name='__main__', alter_sys=True)"
    return [sys.executable, "-c", f"import sys; {path}; import runpy; {run}"]
