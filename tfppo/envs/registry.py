"""Looks up the environment that an id or a `module:NAME` stands for."""

import contextlib
import dataclasses
import functools
import importlib
import re
import sys
from collections.abc import Callable, Mapping
from types import ModuleType

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tfppo.config.imports import PYTHON_OBJECT, import_module, load
from tfppo.envs.adapters import atari, suites
from tfppo.envs.adapters.kinds import Env
from tfppo.errors import NotFoundError, did_you_mean

_OURS = {
    "tfppo/Aiming-v0": "tfppo.examples.aiming:Aiming",
    "tensor/CartPole-v1": "tfppo.tensor.classic:CartPole",
    "tensor/Pendulum-v1": "tfppo.tensor.classic:Pendulum",
}
for _id, _entry_point in _OURS.items():
    gymnasium.register(_id, _entry_point, order_enforce=False, disable_env_checker=True)


def look_up(name: str) -> tuple[Callable[..., Env], EnvSpec | None]:
    """A function that makes the environment, and any entry of it in Gymnasium's registry."""
    if name == PYTHON_OBJECT:
        load(name, "env")
    module_name, _, env_id = name.rpartition(":")
    module = import_module(module_name) if module_name else None
    suites.register(env_id)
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


def _game_registries() -> dict[str, Mapping[str, object]]:
    if pettingzoo := sys.modules.get("pettingzoo"):
        return {"parallel": pettingzoo.parallel_registry, "aec": pettingzoo.aec_registry}
    return {}


def _unknown(name: str, module: ModuleType | None) -> NotFoundError:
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
        fix = f"`env='{module_name}{colon}{newest}'`"
        return NotFoundError(f"The environment {env_id} {problem}. Use {fix}.")
    hint = did_you_mean(env_id, [*known, *(dir(module) if module else [])])
    own = "" if module else " For your own, write `env='module:NAME'`."
    return NotFoundError(f"There is no environment {name}.{hint}{own}")


def _is_retired(spec: EnvSpec) -> bool:
    """Gymnasium keeps the ids of its mujoco-py environments, but only to raise an error."""
    return "_raise_" in getattr(spec.entry_point, "__name__", "")
