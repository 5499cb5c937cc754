"""What a name stands for: an environment's id, or a `module:NAME`."""

import contextlib
import dataclasses
import functools
import importlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import gymnasium

from tfppo.config.values import PYTHON_OBJECT
from tfppo.envs.adapters import atari
from tfppo.errors import UsageError, did_you_mean, missing_extra

#: The extra that brings each module.
_EXTRAS = {"ale_py": "atari", "mpe2": "multiagent", "pettingzoo": "multiagent"}
#: Ids that work without naming the module that registers them.
_MODULES = {
    r"ALE/.*|.*(NoFrameskip|Deterministic)-v\d": "ale_py",
    r"mpe/.*": "mpe2",
    r"(classic|butterfly|sisl|atari)/.*": "pettingzoo",
}
_OURS = {
    "tfppo/Aiming-v0": "tfppo.examples.aiming:Aiming",
    "tensor/CartPole-v1": "tfppo.tensor.classic:CartPole",
    "tensor/Pendulum-v1": "tfppo.tensor.classic:Pendulum",
}
for _id, _entry_point in _OURS.items():
    gymnasium.register(_id, _entry_point, order_enforce=False, disable_env_checker=True)


def look_up(name: str) -> tuple[Callable[..., Any], Any]:
    """A function that makes the environment, and any entry of it in Gymnasium's registry."""
    if name == PYTHON_OBJECT:
        load(name, "env")
    module_name, _, env_id = name.rpartition(":")
    module = _import(module_name) if module_name else None
    for pattern, needed in _MODULES.items():
        if re.fullmatch(pattern, env_id) and env_id not in gymnasium.registry:
            _import(needed)
    if not module and env_id not in gymnasium.registry and "/" not in env_id:
        with contextlib.suppress(ImportError):
            importlib.import_module("ale_py")  # For ids such as Pong-v4.

    if (spec := gymnasium.registry.get(env_id)) and not _is_retired(spec):
        if str(spec.entry_point).startswith("__main__:"):  # A worker has another main module.
            spec = dataclasses.replace(spec, entry_point=load(str(spec.entry_point), "env"))
        spec = dataclasses.replace(spec, order_enforce=False)  # One wrapper less in every step.
        if atari.is_game(spec):
            return functools.partial(atari.make, spec), spec
        return functools.partial(gymnasium.make, spec, disable_env_checker=True), spec
    for kind, registry in _game_registries().items():
        if entry := registry.get(re.sub(r"_(v\d+)$", r"-\1", env_id)):
            return functools.partial(sys.modules["pettingzoo"].make, kind, entry), None
    if module and hasattr(module, env_id.partition(".")[0]):
        return load(name, "env"), None
    raise _unknown(name, module)


def load(name: str, setting: str) -> Any:
    """The object that `module:callable` names."""
    if name == PYTHON_OBJECT:
        raise UsageError(
            f"This run's {setting} was a Python object with no importable name. "
            "Pass it again, to tfppo.PPO.load, or define it in a module."
        )
    module_name, _, attribute = name.partition(":")
    module = _import(module_name)
    try:
        found: Any = functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        hint = did_you_mean(attribute, dir(module))
        raise UsageError(f"--{setting}={name}: {module_name} has no {attribute}.{hint}") from None
    if not callable(found):
        raise UsageError(
            f"--{setting}={name} is a {type(found).__name__}, which cannot be called. "
            "Name a function or a class."
        )
    return found


def _import(name: str) -> Any:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise UsageError(f"{name!r} is not a module's name. Write folder.file, without .py.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name in _EXTRAS:
            raise missing_extra(f"The module {error.name}", _EXTRAS[error.name]) from None
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        hint = " Leave out the .py." if name.endswith(".py") else ""
        raise UsageError(f"There is no module {name}, here or among the packages.{hint}") from None


def _game_registries() -> dict[str, Any]:
    if pettingzoo := sys.modules.get("pettingzoo"):
        return {"parallel": pettingzoo.parallel_registry, "aec": pettingzoo.aec_registry}
    return {}


def _unknown(name: str, module: Any) -> UsageError:
    """Suggests the newest version of the same environment, or else a similar name."""
    module_name, colon, env_id = name.rpartition(":")
    with contextlib.suppress(ImportError):
        importlib.import_module("pettingzoo")
        importlib.import_module("mpe2")
    known = [key for key, spec in gymnasium.registry.items() if not _is_retired(spec)]
    known += [key for registry in _game_registries().values() for key in registry]
    stem = re.sub(r"(-ram)?(NoFrameskip|Deterministic)?[-_]v\d+$", "", env_id)
    namespace = "" if "/" in stem else "((ALE|mpe|classic|butterfly|sisl)/)?"
    versions = {
        key: int(found["version"])
        for key in known
        if (found := re.fullmatch(rf"{namespace}{re.escape(stem)}-v(?P<version>\d+)", key))
    }
    if versions:
        newest = max(versions, key=versions.__getitem__)
        problem = "has no version" if stem == env_id else "is retired or does not exist"
        fix = f"--env={module_name}{colon}{newest}"
        return UsageError(f"The environment {env_id} {problem}. Use {fix}.")
    hint = did_you_mean(env_id, [*known, *(dir(module) if module else [])])
    own = "" if module else " For your own, write --env=module:NAME."
    return UsageError(f"There is no environment {name}.{hint}{own}")


def _is_retired(spec: Any) -> bool:
    """Gymnasium keeps the ids of its mujoco-py environments, but only to raise an error."""
    return "_raise_" in getattr(spec.entry_point, "__name__", "")
