"""An environment, resolved once: the recipe that training and evaluation make their copies from."""

import contextlib
import dataclasses
import functools
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tfppo.config import arguments
from tfppo.config.imports import EXTRAS, label, load, name_of
from tfppo.envs.adapters.base import EpisodeSettings
from tfppo.envs.adapters.discovery import InputSettings, discover
from tfppo.envs.adapters.kinds import Env, is_instance, is_tensor, kind_of, layers
from tfppo.envs.episodes import episode_seed
from tfppo.envs.random_streams import RandomStreams
from tfppo.envs.registry import look_up
from tfppo.envs.spec import Spec
from tfppo.envs.wrappers import replace_normalizers
from tfppo.errors import EnvError, NotFoundError, UsageError, brief, missing_extra

#: An id, a `module:NAME`, a factory, an open environment or a ready vector environment.
EnvLike: TypeAlias = str | Callable[..., Env] | Env


class SecondCopyError(EnvError):
    """A copy could not be opened, although another could."""


@dataclasses.dataclass(frozen=True)
class RecipeSettings:
    env_kwargs: Mapping[str, Any]
    wrappers: tuple[str | Callable[[Env], Env], ...]
    max_episode_steps: int | None
    replace_normalizers: bool


@dataclasses.dataclass(frozen=True)
class EnvRecipe:
    """Makes copies of one environment. It can be sent to another process."""

    #: What the setting `env` would have to be, and the id for logs.
    name: str
    label: str
    factory: Callable[..., Env]
    kwargs: Mapping[str, Any]
    wrappers: tuple[Callable[[Env], Env], ...]
    #: The adapters end episodes after this many steps, so the id's own limit is taken off.
    time_limit: int | None = None
    #: The entry in Gymnasium's registry, if there is one.
    registered: EnvSpec | None = None
    replaces_normalizers: bool = True
    #: The caller's open environment, if that is all that `factory` can give.
    instance: Env | None = None

    @classmethod
    def find(cls, env: EnvLike, settings: RecipeSettings) -> "EnvRecipe":
        """The recipe for an id, a `module:NAME`, a factory or an instance."""
        if is_instance(env):
            shown = getattr(getattr(env, "spec", None), "id", None) or label(layers(env)[0])
            recipe = cls.find(lambda **_: env, settings)
            return dataclasses.replace(recipe, label=shown, instance=env)
        if isinstance(env, str):
            factory, registered = look_up(env)
            shown = registered.id if registered else env
        elif callable(env):
            factory, registered, shown = env, None, label(env)
        else:
            raise UsageError(
                "Expected an environment of Gymnasium's or PettingZoo's, its id, a function that "
                f"makes it, or a Gymnasium vector environment, not {type(env).__name__}."
            )
        wrappers = tuple(
            load(w, "wrappers") if isinstance(w, str) else w for w in settings.wrappers
        )
        kwargs, limit = settings.env_kwargs, settings.max_episode_steps
        replaces = settings.replace_normalizers
        return cls(name_of(env), shown, factory, kwargs, wrappers, limit, registered, replaces)

    @property
    def code(self) -> list[object]:
        """All that runs to make a copy, with its arguments."""
        entry = getattr(self.registered, "entry_point", None)
        if isinstance(entry, str):
            module, _, name = entry.partition(":")
            entry = getattr(sys.modules.get(module), name, None)
        return [functools.partial(self.factory, **self.kwargs), entry, *self.wrappers]

    def with_kwargs(self, **changes: object) -> "EnvRecipe":
        return dataclasses.replace(self, kwargs={**self.kwargs, **changes})

    def make(self) -> Env:
        """A new copy, wrapped."""
        if lost := [key for key, value in self.kwargs.items() if arguments.is_lost(value)]:
            raise NotFoundError(
                f"This run gave {self.label} a Python object as {lost[0]}, which no file holds. "
                "Give `env_kwargs` or `eval_env_kwargs` again."
            )
        unlimited = {"max_episode_steps": -1} if self.time_limit and self.registered else {}
        try:
            with _without_mujoco_notices("mujoco" in self._entry_point):
                env = self.factory(**{**self.kwargs, **unlimited})
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            raise self._missing(error) from None
        except Exception as error:
            if type(error).__name__ == "FailedToImport":
                raise missing_extra(f"{self.name} ({error.__cause__})", "multiagent") from None
            found = re.search(r"unexpected keyword argument '(\w+)'", str(error))
            if found and found[1] in self.kwargs:
                fix = "It cannot be shown" if found[1] == "render_mode" else "Check `env_kwargs`"
                raise UsageError(f"{self.label} takes no argument {found[1]}. {fix}.") from None
            found = re.search(r"missing \d+ required [\w-]+ arguments?: (.*)", str(error))
            if found and len(traceback.extract_tb(error.__traceback__)) == 1:  # At our own call.
                raise UsageError(f"{self.label} needs {found[1]} in `env_kwargs`.") from None
            raise
        kind_of(env)
        for wrapper in self.wrappers:
            env = wrapper(env)
            kind_of(env, f" from the wrapper {getattr(wrapper, '__name__', wrapper)}")
        if self.replaces_normalizers:
            replace_normalizers(layers(env)[1:])
        self._unite_time_limits(env)
        return env

    def _unite_time_limits(self, env: Env) -> None:
        """A tensor environment trains without its wrappers, so it must know their limit."""
        if is_tensor(env.unwrapped):
            wrappers = (x for x in layers(env) if isinstance(x, gymnasium.wrappers.TimeLimit))
            limits = [wrapper._max_episode_steps for wrapper in wrappers]
            if limits := [*limits, *filter(None, [self.time_limit])]:
                env.unwrapped.max_episode_steps = min(limits)

    @property
    def _entry_point(self) -> str:
        return str(getattr(self.registered, "entry_point", ""))

    def _missing(self, error: Exception) -> Exception:
        if (package := str(getattr(error, "name", "")).partition(".")[0]) in EXTRAS:
            return missing_extra(self.label, EXTRAS[package])
        where = f"{self._entry_point} {error}".lower()
        for word, extra in [("mujoco", "mujoco"), ("box2d", "box2d"), ("opencv", "atari")]:
            if word in where:
                return missing_extra(self.label, extra)
        return NotFoundError(f"{self.label} needs a package that is not installed: {error}")


@dataclasses.dataclass(frozen=True)
class Copies:
    """All that a process needs to open its share of `count` copies, and to play them."""

    recipe: EnvRecipe
    count: int
    seed: int
    inputs: InputSettings
    episodes: EpisodeSettings

    def open(self, indices: Iterable[int], beside_another: bool = False) -> dict[int, Env]:
        """New copies by index. If one fails to open, those before it are closed again."""
        envs: dict[int, Env] = {}
        try:
            for index in indices:
                envs[index] = open_copy(self.recipe, self.seed, index)
        except Exception as error:
            for env in envs.values():
                env.close()
            if not (envs or beside_another):
                raise
            raise SecondCopyError(
                f"One copy of {self.recipe.label} could be opened, but not another "
                f"({type(error).__name__}: {brief(error)}). If it can be open only once, set "
                "`num_env=1`, or give each copy a process: `vectorizer='process'` with "
                f"`env_workers={self.count}`."
            ) from error
        return envs

    def open_as_first(self, indices: Iterable[int]) -> dict[int, Env]:
        """`open`, where copy 0 gets the past that it has had if it was the first to be opened."""
        envs = self.open(indices)
        if 0 in envs:
            self.discover(envs[0])
        return envs

    def discover(self, env: Env) -> dict[str, Spec]:
        with RandomStreams(self.seed):
            return discover(env, self.inputs, self.seed)


def open_copy(recipe: EnvRecipe, seed: int, index: int) -> Env:
    """A constructor that draws from the global generators gets a stream of this copy's own."""
    with RandomStreams(episode_seed(seed, index + 1)):
        return recipe.make()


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
