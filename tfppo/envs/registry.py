"""Known environments: what an id or a `module:NAME` stands for, and which preset suits it."""

import contextlib
import dataclasses
import functools
import importlib
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType

import gymnasium
from gymnasium.envs.registration import EnvSpec

from tfppo.config import Config
from tfppo.config.imports import PYTHON_OBJECT, UNITY, import_module, load
from tfppo.envs import spaces as nest
from tfppo.envs.adapters import atari
from tfppo.envs.adapters.kinds import Env, is_tensor, kind_of, spaces_of
from tfppo.errors import NotFoundError, did_you_mean

_OURS = {
    "tfppo/Aiming-v0": "tfppo.examples.aiming:Aiming",
    "tfppo/JobShop-v0": "tfppo.examples.job_shop:JobShop",
    "tfppo/Salesman-v0": "tfppo.examples.salesman:Salesman",
    "tensor/CartPole-v1": "tfppo.tensor.classic:CartPole",
    "tensor/Pendulum-v1": "tfppo.tensor.classic:Pendulum",
}
for _id, _entry_point in _OURS.items():
    gymnasium.register(_id, _entry_point, order_enforce=False, disable_env_checker=True)


@dataclasses.dataclass(frozen=True)
class Suite:
    #: Matches its ids.
    ids: str
    #: Importing these registers them, after a call of the last one's `register`, if that is named.
    modules: tuple[str, ...]
    register: str | None = None


_IN_JAX = ("gymnax", "brax", "playground")
_ROADS = "exit|highway|intersection|lane-keeping|merge|parking|racetrack|random-road|roundabout"
_TRADE_OFFS = "breakable-bottles|deep-sea-treasure|fishwood|four-room|fruit-tree|minecart|mo"
SUITES = (
    Suite(r"ALE/.*|.*(NoFrameskip|Deterministic)-v\d", ("ale_py",)),
    Suite(r"mpe/.*", ("pettingzoo", "mpe2")),
    Suite(r"(classic|butterfly|sisl|atari)/.*", ("pettingzoo",)),
    Suite(r"(MiniGrid|BabyAI)-.*", ("minigrid",)),
    Suite(r"MinAtar/.*", ("minatar.gym",), "register_envs"),
    Suite(r"popgym-.*", ("popgym",)),
    Suite(r"dm_control/.*", ("dm_control.suite", "shimmy")),
    Suite(rf"({_ROADS}|two-way|u-turn)(-.*)?", ("highway_env",)),
    Suite(rf"({_TRADE_OFFS}|resource-gathering|water-reservoir)-.*", ("mo_gymnasium",)),
)
#: The preset for an environment with a base class from a module whose name contains the key.
_PRESETS = {
    "tfppo.examples.aiming": "aiming",
    "minigrid.": "minigrid",
    "minatar.": "minatar",
    "popgym.": "popgym",
    ".dm_control_": "dm_control",
    "highway_env.": "highway",
    "mujoco": "mujoco",
}


def register(env_id: str) -> None:
    """Registers the suite that `env_id` belongs to, if it needs that."""
    for suite in SUITES:
        if re.fullmatch(suite.ids, env_id) and env_id not in gymnasium.registry:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # A missing display, and others' deprecations.
                *_, module = (import_module(name, users=False) for name in suite.modules)
                if suite.register:
                    getattr(module, suite.register)()


def family_of(env: Env, user: Config) -> str:
    """The name of the preset that suits an environment, or a vector environment."""
    inner = env.unwrapped
    modules = " ".join(base.__module__ for base in type(inner).__mro__)
    if isinstance(env, gymnasium.vector.VectorEnv):
        if isinstance(inner, gymnasium.vector.SyncVectorEnv):
            return family_of(inner.envs[0], user)
        modules += f" {getattr(inner.spec, 'entry_point', '')}"
        seen, actions = env.single_observation_space, env.single_action_space
    elif (kind := kind_of(env)) != "gymnasium":
        return {"parallel": "mappo", "turns": "turn_based"}.get(kind, kind)
    else:
        ((seen, actions),) = spaces_of(env)
    if is_tensor(inner) and inner.preset:
        return inner.preset
    if "ale_py" in modules and len(seen.shape or ()) > 1:
        return "atari"
    plain = "continuous" if isinstance(actions, gymnasium.spaces.Box) else "default"
    leaves = nest.leaves(nest.without(seen, user.drop_inputs), "observation", nest.MASK)
    plain = "sets" if user.point_at or any(leaf.among for leaf in leaves) else plain
    return next((name for part, name in _PRESETS.items() if part in modules), plain)


def has_one_mission(space: Env, env: Env | None) -> bool:
    """Whether `space` is that of a task of MiniGrid's own whose mission is always the same."""
    is_theirs = env is not None and type(env.unwrapped).__module__.startswith("minigrid.")
    return is_theirs and type(space).__name__ == "MissionSpace" and not space.ordered_placeholders


def is_atari(spec: EnvSpec | None) -> bool:
    return spec is not None and str(spec.entry_point).startswith("ale_py")


def look_up(name: str) -> tuple[Callable[..., Env], EnvSpec | None]:
    """A function that makes the environment, and any entry of it in Gymnasium's registry."""
    if name == PYTHON_OBJECT:
        load(name, "env")
    if name.startswith(UNITY):
        scene = import_module("tfppo.envs.unity.scene", users=False).Scene
        return functools.partial(scene, name.removeprefix(UNITY)), None
    suite, _, task = name.partition("/")
    if suite in _IN_JAX:
        import_module("jax", users=False)
        suites = import_module("tfppo.tensor.suites", users=False)
        return functools.partial(getattr(suites, suite.capitalize()), task), None
    module_name, _, env_id = name.rpartition(":")
    module = import_module(module_name) if module_name else None
    register(env_id)
    if not module and env_id not in gymnasium.registry and "/" not in env_id:
        with contextlib.suppress(ImportError):
            importlib.import_module("ale_py")  # For ids such as Pong-v4.

    if (spec := gymnasium.registry.get(env_id)) and not _is_retired(spec):
        if str(spec.entry_point).startswith("__main__:"):  # A worker has another main module.
            spec = dataclasses.replace(spec, entry_point=load(str(spec.entry_point), "env"))
        spec = dataclasses.replace(spec, order_enforce=False)  # One wrapper less in every step.
        if is_atari(spec):
            return functools.partial(atari.make, spec), spec
        return functools.partial(gymnasium.make, spec, disable_env_checker=True), spec
    for kind, registry in _game_registries().items():
        if entry := registry.get(re.sub(r"_(v\d+)$", r"-\1", env_id)):
            return functools.partial(sys.modules["pettingzoo"].make, kind, entry), None
    if module and hasattr(module, env_id.partition(".")[0]):
        return load(name, "env"), None
    raise _unknown(name, module)


def _game_registries() -> dict[str, Mapping[str, object]]:
    if not (pettingzoo := sys.modules.get("pettingzoo")):
        return {}
    if "mpe2" in sys.modules and "mpe/simple_tag" not in str(list(pettingzoo.parallel_registry)):
        # The last release for Python 3.10 does not register its games.
        for name, game in importlib.import_module("mpe2.all_modules").mpe_environments.items():
            pettingzoo.register("parallel", name, game.parallel_env)
    return {"parallel": pettingzoo.parallel_registry, "aec": pettingzoo.aec_registry}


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
