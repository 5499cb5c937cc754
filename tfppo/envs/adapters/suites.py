"""The suites whose ids work without naming a module, and the preset that suits each."""

import dataclasses
import re
import warnings

import gymnasium

from tfppo.config.imports import import_module
from tfppo.envs.adapters.kinds import Env, kind_of


@dataclasses.dataclass(frozen=True)
class Suite:
    #: Matches its ids.
    ids: str
    #: Importing these registers them, after a call of the last one's `register`, if that is named.
    modules: tuple[str, ...]
    register: str | None = None
    #: The preset for environments with a base class from a module whose name contains `classes`.
    preset: str | None = None
    classes: str | None = None

    def load(self) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About a missing display, and others' deprecations.
            *_, module = (import_module(name, users=False) for name in self.modules)
            if self.register:
                getattr(module, self.register)()


_ROADS = "exit|highway|intersection|lane-keeping|merge|parking|racetrack|random-road|roundabout"
SUITES = (
    Suite(r"ALE/.*|.*(NoFrameskip|Deterministic)-v\d", ("ale_py",)),
    Suite(r"mpe/.*", ("mpe2",)),
    Suite(r"(classic|butterfly|sisl|atari)/.*", ("pettingzoo",)),
    Suite(r"(MiniGrid|BabyAI)-.*", ("minigrid",), None, "minigrid", "minigrid."),
    Suite(r"MinAtar/.*", ("minatar.gym",), "register_envs", "minatar", "minatar."),
    Suite(r"popgym-.*", ("popgym",), None, "popgym", "popgym."),
    Suite(r"dm_control/.*", ("dm_control.suite", "shimmy"), None, "dm_control", ".dm_control_"),
    Suite(rf"({_ROADS}|two-way|u-turn)(-.*)?", ("highway_env",), None, "highway", "highway_env."),
)


def register(env_id: str) -> None:
    """Registers the suite that `env_id` belongs to, if it needs that."""
    for suite in SUITES:
        if re.fullmatch(suite.ids, env_id) and env_id not in gymnasium.registry:
            suite.load()


def family_of(env: Env) -> str:
    """The name of the preset that suits an environment."""
    if (kind := kind_of(env)) != "gymnasium":
        return "mappo" if kind == "parallel" else "turn_based"
    modules = " ".join(base.__module__ for base in type(env.unwrapped).__mro__)
    if "ale_py" in modules and len(env.observation_space.shape or ()) > 1:
        return "atari"
    if "tfppo.examples.aiming" in modules:
        return "aiming"
    for suite in SUITES:
        if suite.preset and suite.classes and suite.classes in modules:
            return suite.preset
    if "mujoco" in modules:
        return "mujoco"
    return family_by_actions(getattr(env, "action_space", None))  # Its absence is reported later.


def has_one_mission(space: Env, env: Env | None) -> bool:
    """Whether `space` is that of a task of MiniGrid's own whose mission is always the same."""
    is_theirs = env is not None and type(env.unwrapped).__module__.startswith("minigrid.")
    return is_theirs and type(space).__name__ == "MissionSpace" and not space.ordered_placeholders


def family_by_actions(space: gymnasium.Space | None) -> str:
    """The preset of an environment that belongs to no suite."""
    return "continuous" if isinstance(space, gymnasium.spaces.Box) else "default"
