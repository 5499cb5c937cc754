"""From a name, a factory or an instance to a recipe for copies of an environment."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium

from tfppo.config import Config
from tfppo.config.values import PYTHON_OBJECT, name_of
from tfppo.envs import atari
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


@dataclasses.dataclass(frozen=True)
class Source:
    """Makes copies of one environment. It can be sent to another process."""

    #: What `--env` would have to be, and the id for logs.
    name: str
    label: str
    factory: Callable[..., Any]
    kwargs: Mapping[str, Any]
    wrappers: tuple[Any, ...]
    #: The entry in Gymnasium's registry, if there is one.
    registered: Any = None

    @classmethod
    def find(cls, env: Any, config: Config) -> "Source":
        """The source for an id, a `module:NAME` or a factory."""
        wrappers = tuple(load(w, "wrappers") if isinstance(w, str) else w for w in config.wrappers)
        if isinstance(env, str):
            factory, registered = _look_up(env)
            label = registered.id if registered else env
            return cls(env, label, factory, config.env_kwargs, wrappers, registered)
        if not callable(env):
            raise UsageError(
                f"Expected an id, a function that makes an environment, or a vector environment, "
                f"not {type(env).__name__}. For an instance, pass the function that made it."
            )
        label = getattr(env, "__name__", type(env).__name__).strip("<>")
        return cls(name_of(env), label, env, config.env_kwargs, wrappers)

    def make(self) -> Any:
        try:
            with _without_mujoco_notices(
                "mujoco" in str(getattr(self.registered, "entry_point", ""))
            ):
                env = self.factory(**self.kwargs)
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            raise self._missing(error) from None
        except Exception as error:
            if type(error).__name__ == "FailedToImport":
                raise missing_extra(f"{self.name} ({error.__cause__})", "multiagent") from None
            found = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if found and found[1] in self.kwargs:
                fix = "It cannot be shown" if found[1] == "render_mode" else "Check --env_kwargs"
                raise UsageError(f"{self.label} takes no argument {found[1]}. {fix}.") from None
            raise
        kind_of(env)
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def _missing(self, error: Exception) -> Exception:
        where = f"{getattr(self.registered, 'entry_point', '')} {error}".lower()
        for word, extra in [("mujoco", "mujoco"), ("box2d", "box2d"), ("opencv", "atari")]:
            if word in where:
                return missing_extra(self.label, extra)
        return UsageError(f"{self.label} needs a package that is not installed: {error}")


@contextlib.contextmanager
def _without_mujoco_notices(is_mujoco: bool) -> Iterator[None]:
    """MuJoCo remarks on Gymnasium's own model files, on stdout and in a file that it leaves behind."""
    if not is_mujoco:
        yield
        return
    import mujoco

    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(
        lambda text: "deprecated" in text or warnings.warn(text, stacklevel=1)
    )
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)


def kind_of(env: Any) -> str:
    """`gymnasium`, `parallel` or `turns`."""
    if isinstance(env, gymnasium.Env):
        return "gymnasium"
    pettingzoo = sys.modules.get("pettingzoo")
    if pettingzoo and isinstance(env, pettingzoo.ParallelEnv | pettingzoo.AECEnv):
        return "parallel" if isinstance(env, pettingzoo.ParallelEnv) else "turns"
    raise UsageError(f"Expected a Gymnasium or PettingZoo environment, not {type(env).__name__}.")


def family_of(env: Any) -> str:
    """The name of the preset that suits an environment."""
    if kind_of(env) != "gymnasium":
        return "mappo"
    modules = " ".join(base.__module__ for base in type(env.unwrapped).__mro__)
    if "ale_py" in modules and len(env.observation_space.shape or ()) > 1:
        return "atari"
    if "tfppo.examples.aiming" in modules:
        return "aiming"
    return "mujoco" if "mujoco" in modules else "default"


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
        return functools.reduce(getattr, attribute.split("."), module)
    except AttributeError:
        hint = did_you_mean(attribute, dir(module))
        raise UsageError(f"--{setting}={name}: {module_name} has no {attribute}.{hint}") from None


def call_with(function: Callable[..., Any], **offered: Any) -> Callable[..., Any]:
    """`function` with those of the `offered` keyword arguments that it asks for by name."""
    wanted = inspect.signature(function).parameters.keys()
    bound = getattr(function, "keywords", {})
    return functools.partial(function, **{k: offered[k] for k in wanted & offered.keys() - bound})


def _import(name: str) -> Any:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    if not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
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


def _look_up(name: str) -> tuple[Callable[..., Any], Any]:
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

    known = [key for key, spec in gymnasium.registry.items() if not _is_retired(spec)]
    if env_id in known:
        spec = gymnasium.registry[env_id]
        if atari.is_game(spec):
            return functools.partial(atari.make, spec), spec
        return functools.partial(gymnasium.make, spec, disable_env_checker=True), spec
    if pettingzoo := sys.modules.get("pettingzoo"):
        registries = {"parallel": pettingzoo.parallel_registry, "aec": pettingzoo.aec_registry}
        for kind, registry in registries.items():
            if entry := registry.get(re.sub(r"_(v\d+)$", r"-\1", env_id)):
                return functools.partial(pettingzoo.make, kind, entry), None
            known += registry
    if module and hasattr(module, env_id.partition(".")[0]):
        return load(name, "env"), None

    stem = re.sub(r"[-_]v\d+$", "", env_id)
    versions = [key for key in known if re.fullmatch(rf"(ALE/)?{re.escape(stem)}-v\d+", key)]
    if versions:
        newest = max(versions, key=lambda key: int(key.rpartition("-v")[2]))
        problem = "has no version" if stem == env_id else "is retired or does not exist"
        raise UsageError(f"The environment {env_id} {problem}. Use --env={newest}.")
    hint = did_you_mean(env_id, [*known, *(dir(module) if module else [])])
    raise UsageError(
        f"There is no environment {name}.{hint} For your own, write --env=module:NAME."
    )


def _is_retired(spec: Any) -> bool:
    """Gymnasium keeps the ids of its mujoco-py environments, but only to raise an error."""
    return "_raise_" in getattr(spec.entry_point, "__name__", "")
