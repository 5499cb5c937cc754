"""From a name, a factory or an instance to a recipe for copies of an environment."""

import contextlib
import dataclasses
import functools
import inspect
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium

from tfppo.config import Config
from tfppo.config.values import name_of
from tfppo.envs.registry import load, look_up
from tfppo.errors import UsageError, missing_extra


@dataclasses.dataclass(frozen=True)
class EnvRecipe:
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
    def find(cls, env: Any, config: Config) -> "EnvRecipe":
        """The source for an id, a `module:NAME` or a factory."""
        wrappers = tuple(load(w, "wrappers") if isinstance(w, str) else w for w in config.wrappers)
        if isinstance(env, str):
            factory, registered = look_up(env)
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
        """A new copy, wrapped."""
        try:
            with _without_mujoco_notices("mujoco" in self._entry_point):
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
            found = re.search(r"missing \d+ required [\w-]+ arguments?: (.*)", str(error))
            if found and len(traceback.extract_tb(error.__traceback__)) == 1:  # At our own call.
                raise UsageError(f"{self.label} needs {found[1]} in --env_kwargs.") from None
            raise
        kind_of(env)
        for wrapper in self.wrappers:
            env = wrapper(env)
            kind_of(env, f" from the wrapper {getattr(wrapper, '__name__', wrapper)}")
        return env

    @property
    def _entry_point(self) -> str:
        return str(getattr(self.registered, "entry_point", ""))

    def _missing(self, error: Exception) -> Exception:
        where = f"{self._entry_point} {error}".lower()
        for word, extra in [("mujoco", "mujoco"), ("box2d", "box2d"), ("opencv", "atari")]:
            if word in where:
                return missing_extra(self.label, extra)
        return UsageError(f"{self.label} needs a package that is not installed: {error}")


@contextlib.contextmanager
def _without_mujoco_notices(is_mujoco: bool) -> Iterator[None]:
    """MuJoCo remarks on Gymnasium's own models, on stdout and in a file that it leaves behind."""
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


def kind_of(env: Any, origin: str = "") -> str:
    """`gymnasium`, `parallel` or `turns`."""
    if isinstance(env, gymnasium.Env):
        return "gymnasium"
    pettingzoo = sys.modules.get("pettingzoo")
    if pettingzoo and isinstance(env, pettingzoo.ParallelEnv | pettingzoo.AECEnv):
        return "parallel" if isinstance(env, pettingzoo.ParallelEnv) else "turns"
    raise UsageError(
        f"Expected a Gymnasium or PettingZoo environment{origin}, not {type(env).__name__}. "
        "It must derive from gymnasium.Env, pettingzoo.ParallelEnv or pettingzoo.AECEnv."
    )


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


def call_with(function: Callable[..., Any], **offered: Any) -> Callable[..., Any]:
    """`function` with those of the `offered` keyword arguments that it asks for by name."""
    wanted = inspect.signature(function).parameters.keys()
    bound = getattr(function, "keywords", {})
    return functools.partial(function, **{k: offered[k] for k in wanted & offered.keys() - bound})
