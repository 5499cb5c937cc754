"""The three kinds of environment, and what can be read off one without stepping it."""

import sys
import traceback
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, TypeAlias

import gymnasium
from gymnasium import Space

from tfppo.errors import EnvError, UsageError

#: Gymnasium's `Env` or `VectorEnv`, or an extra's: PettingZoo's two kinds and EnvPool's.
Env: TypeAlias = Any
#: Whatever a game calls its agents by.
Agent: TypeAlias = Hashable

_APIS = {
    "reset": "take seed= and options=, and return (observation, info)",
    "step": "return (observation, reward, terminated, truncated, info)",
}


def kind_of(env: Env, origin: str = "") -> Literal["gymnasium", "parallel", "turns", "unity"]:
    if isinstance(env, gymnasium.Env):
        return "gymnasium"
    pettingzoo = sys.modules.get("pettingzoo")
    if pettingzoo and isinstance(env, pettingzoo.ParallelEnv | pettingzoo.AECEnv):
        return "parallel" if isinstance(env, pettingzoo.ParallelEnv) else "turns"
    if type(env).__module__ == "tfppo.envs.unity.scene":
        return "unity"
    is_old = any(base.__module__.partition(".")[0] == "gym" for base in type(env).__mro__)
    raise UsageError(
        f"Expected a Gymnasium or PettingZoo environment{origin}, not {type(env).__name__}. "
        "It must derive from gymnasium.Env, pettingzoo.ParallelEnv or pettingzoo.AECEnv."
        + " Shimmy's GymV21CompatibilityV0 wraps one of the old Gym's."
        * is_old
    )


def is_instance(thing: object) -> bool:
    """Whether `thing` is one environment, rather than several or a way to make one."""
    games = sys.modules.get("pettingzoo")
    return isinstance(thing, (gymnasium.Env, *((games.ParallelEnv, games.AECEnv) if games else ())))


def layers(env: Env) -> list[Env]:
    """The environment itself, and then its wrappers from the innermost outwards."""
    innermost, outer = env.unwrapped, []
    while env is not None and env is not innermost:
        outer.append(env)
        env = vars(env).get("env", vars(env).get("aec_env"))
    return [innermost, *reversed(outer)]


def is_tensor(env: Env) -> bool:
    """Whether `env` itself is a `CompiledEnv`, found out without importing TensorFlow."""
    module = sys.modules.get("tfppo.tensor.env")
    return module is not None and isinstance(env, module.CompiledEnv)


def bare_tensor(env: Env) -> Env | None:
    """The `CompiledEnv` inside `env`, unless a wrapper changes more than its time limit."""
    while isinstance(env, gymnasium.wrappers.TimeLimit | gymnasium.wrappers.OrderEnforcing):
        env = env.env
    return env if is_tensor(env) else None


def spaces_of(env: Env) -> list[tuple[Space, Space]]:
    """The observation space and the action space of each agent."""
    if kind_of(env) == "gymnasium":
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), Space):
                raise UsageError(f"The environment must set its {name} to a Gymnasium space.")
        return [(env.observation_space, env.action_space)]
    if not getattr(env, "possible_agents", None):
        raise UsageError("A PettingZoo environment must list its possible_agents.")
    return [(env.observation_space(each), env.action_space(each)) for each in env.possible_agents]


def time_limit_of(env: Env) -> int | None:
    """The shortest limit that a wrapper or the environment declares."""
    limits = [
        getattr(layer, "_max_episode_steps", None)
        for layer in layers(env)
        if isinstance(layer, gymnasium.wrappers.TimeLimit)
    ]
    limits.append(getattr(env.unwrapped, "max_episode_steps", None))
    return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)


def mask_method(env: Env) -> Callable[[], Any] | None:
    """The environment's `action_masks`, through any wrappers."""
    if kind_of(env) == "gymnasium":
        has_method = env.has_wrapper_attr("action_masks")
        return env.get_wrapper_attr("action_masks") if has_method else None
    return getattr(env, "action_masks", None) or getattr(env.unwrapped, "action_masks", None)


def own_mask(method: Callable[[], Any], agent: Agent) -> Any:
    """A game's `action_masks()` gives masks by agent, or that of the agent to move."""
    masks = method()
    return masks[agent] if isinstance(masks, Mapping) and agent in masks else masks


def state_of(env: Env) -> Any:
    """What a Gymnasium environment has under the name `state`, called if it is a method."""
    state = env.get_wrapper_attr("state") if env.has_wrapper_attr("state") else None
    return state() if callable(state) else state


def reset(env: Env, seed: int | None) -> tuple[Any, Mapping[Any, Any]]:
    """`env.reset`, for any environment but a turn-based one, with its result checked."""
    try:
        result = env.reset(seed=seed)
    except (TypeError, ValueError) as error:
        explain_old_api("reset", error)
        raise
    if not (isinstance(result, tuple) and len(result) == 2):
        raise _wrong_api("reset", f"it returned a {type(result).__name__}")
    return result[0], checked_info(result[1], "reset")


def checked_info(info: object, method: str) -> Mapping[Any, Any]:
    """One `info` or, from a parallel game, one by agent."""
    if not isinstance(info, Mapping):
        raise EnvError(
            f"The environment's {method}() returned {type(info).__name__} as its info, which must "
            "be a dict. Return {} if there is nothing to say."
        )
    return info


def explain_old_api(method: str, error: Exception) -> None:
    """Raises an `EnvError` if `error` arose where a wrapper or tfppo called `method` or read it."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    package = frame.f_globals.get("__name__", "").split(".")
    is_ours = package[0] in ("tfppo", "gymnasium", "pettingzoo") and package[1:2] != ["examples"]
    if is_ours and ("unpack" in str(error) or f"{method}() got an unexpected" in str(error)):
        raise _wrong_api(method, str(error)) from None


def _wrong_api(method: str, cause: str) -> EnvError:
    return EnvError(
        f"The environment's {method}() does not follow Gymnasium's API ({cause}). It must "
        f"{_APIS[method]}. The old Gym API's done is terminated or, at a time limit, truncated."
    )
