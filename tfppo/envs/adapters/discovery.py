"""Looks at one environment to find its policies' specs: their inputs, masks and extras."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tfppo.config import Config
from tfppo.envs import spaces as nest
from tfppo.envs.actions import flatten_mask
from tfppo.envs.adapters.policy_groups import group_agents
from tfppo.envs.recipe import kind_of
from tfppo.envs.spec import MASK, Spec
from tfppo.errors import EnvError, UsageError, did_you_mean
from tfppo.rollout import Rollout

#: The name of a single agent's policy.
SOLO = "policy"
_BUFFER_KEYS = {field.name for field in dataclasses.fields(Rollout)} | {"advantage", "target"}


def discover(env: Any, config: Config, seed: int) -> dict[str, Spec]:
    """The spec of each policy, by name. Resets `env`."""
    for spaces_of_agent in spaces_of(env):
        check_spaces(*spaces_of_agent)
    if kind_of(env) != "gymnasium":
        return _discover_agents(env, config, seed)
    result = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise EnvError("The environment's reset() must return (observation, info), as Gymnasium's.")
    spec = describe(env.observation_space, env.action_space, *result, mask_method(env), config)
    return {SOLO: spec}


def spaces_of(env: Any) -> list[tuple[Space, Space]]:
    """The observation space and the action space of each agent."""
    if kind_of(env) == "gymnasium":
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), Space):
                raise UsageError(f"The environment must set its {name} to a Gymnasium space.")
        return [(env.observation_space, env.action_space)]
    if not getattr(env, "possible_agents", None):
        raise UsageError("A PettingZoo environment must list its possible_agents.")
    return [(env.observation_space(each), env.action_space(each)) for each in env.possible_agents]


def check_spaces(observation_space: Space, action_space: Space) -> None:
    nest.leaves(observation_space, "observation")
    nest.leaves(action_space, "action")


def describe(
    observation_space: Space,
    action_space: Space,
    observation: Any,
    info: Mapping[str, Any],
    method: Callable[[], Any] | None,
    config: Config,
    **more: Any,
) -> Spec:
    """The spec for a pair of spaces, given a first observation and its `info`."""
    source, mask = None, None
    if isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces:
        source, mask = "observation", observation[MASK]
    elif info.get(MASK) is not None:
        source, mask = "info", info[MASK]
    elif method is not None:
        source, mask = "method", method()
    for key in config.input_keys:
        if key not in info:
            raise UsageError(
                f"--input_keys names {key}, which is not in the info that reset() returns."
                + did_you_mean(key, map(str, info))
            )
    read = {key: info[key] for key in config.input_keys}
    spec = Spec(
        observation_space,
        action_space,
        mask_source=source,
        mask_size=flatten_mask(mask, action_space).size,
        info_space=nest.space_like(read) if read else None,
        frame_stack=config.frame_stack,
        extras=tuple(_extra(entry, info) for entry in config.extra_keys),
        **more,
    )
    spec.actions.mask_index(spec.mask_size)  # Refuses a mask of the wrong size.
    if not spec.observation_leaves:
        raise UsageError(f"The observation space {observation_space} has nothing to observe.")
    for leaf in spec.observation_leaves:
        try:
            shape = np.shape(leaf.pick(observation))
        except (LookupError, TypeError):
            raise EnvError(f"The observation has no entry {leaf.path}, unlike its space.") from None
        if np.prod(shape) != np.prod(leaf.space.shape):
            raise EnvError(f"{leaf.name} has shape {shape}, but its space is {leaf.space}.")
    return spec


def mask_method(env: Any) -> Callable[[], Any] | None:
    """The environment's `action_masks`, through any wrappers."""
    if kind_of(env) == "gymnasium":
        has_method = env.has_wrapper_attr("action_masks")
        return env.get_wrapper_attr("action_masks") if has_method else None
    return getattr(env, "action_masks", None) or getattr(env.unwrapped, "action_masks", None)


def own_mask(method: Callable[[], Any], agent: Any) -> Any:
    """A game's `action_masks()` gives masks by agent, or that of the agent to move."""
    masks = method()
    return masks[agent] if isinstance(masks, Mapping) and agent in masks else masks


def _extra(entry: str, info: Mapping[str, Any]) -> tuple[str, tuple[int, ...], str]:
    key, shape, dtype = [*entry.split(":"), "", ""][:3]
    if key in _BUFFER_KEYS or key.partition("/")[0] in _BUFFER_KEYS:
        raise UsageError(
            f"--extra_keys: {key} would duplicate a key that the buffer has already. "
            "Rename the entry in a wrapper."
        )
    try:
        sizes = tuple(map(int, shape.split("x"))) if shape else np.shape(info.get(key, 0))
        if np.dtype(dtype or "float32").kind not in "biuf" or min(sizes, default=1) < 1:
            raise ValueError
    except (TypeError, ValueError):
        raise UsageError(
            f"--extra_keys: {entry!r} is not key[:shape[:dtype]], such as cost or goal:2x3:int64."
        ) from None
    return key, sizes, np.dtype(dtype or "float32").name


def _discover_agents(env: Any, config: Config, seed: int) -> dict[str, Spec]:
    if kind_of(env) == "parallel":
        observations, infos = env.reset(seed=seed)
    else:
        env.reset(seed=seed)
        observations, infos = {agent: env.observe(agent) for agent in env.agents}, env.infos
    critic_space = _critic_space(env) if config.centralized_critic else None
    method = mask_method(env)

    def spec(agents: list[Any]) -> Spec:
        # The agent to move is the surest to show a mask; a late joiner has shown nothing yet.
        order = [getattr(env, "agent_selection", None), *env.agents, *agents]
        agent = next(agent for agent in order if agent in agents)
        observation_space, action_space = env.observation_space(agent), env.action_space(agent)
        info = dict(infos.get(agent) or {})
        for other in env.agents:
            missing = (infos.get(other) or {}).items()
            info |= {key: value for key, value in missing if key not in info and key != MASK}
        heads = Spec(observation_space, action_space).actions.counts
        all_legal = np.ones(heads.sum())
        masked = any(MASK in (infos.get(other) or {}) for other in env.agents)
        asked = agent in env.agents if kind_of(env) == "parallel" else agent == order[0]
        if masked and not asked and heads.size:
            info.setdefault(MASK, all_legal)
        return describe(
            observation_space,
            action_space,
            observations[agent] if agent in observations else observation_space.sample(),
            info,
            (lambda: own_mask(method, agent) if asked else all_legal) if method else None,
            config,
            agents=tuple(map(str, agents)),
            critic_space=critic_space,
            agent_id=config.agent_id,
            outlives=config.team_reward,
        )

    groups = group_agents(env, config.policy_groups)
    return {name: spec(agents) for name, agents in groups.items()}


def _critic_space(env: Any) -> Space:
    try:
        state = env.state()
    except (NotImplementedError, AttributeError):
        state = None
    except TypeError:
        if callable(env.unwrapped.state):
            raise
        state = None  # Some games keep a variable under that name.
    if state is not None:
        declared = getattr(env, "state_space", None)
        if declared is None or (declared.shape is not None and declared.shape != np.shape(state)):
            declared = nest.space_like(state)
        return spaces.Dict({"state": declared})
    seen = []
    for agent in env.possible_agents:
        space = env.observation_space(agent)
        if isinstance(space, spaces.Dict):
            space = spaces.Dict([(key, part) for key, part in space.spaces.items() if key != MASK])
        seen.append(space)
    return spaces.Dict({"observations": spaces.Tuple(seen)})
