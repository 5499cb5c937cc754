"""Looks at one environment to find its policies' specs: their inputs, masks and extras."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tfppo.envs import spaces as nest
from tfppo.envs import wrappers
from tfppo.envs.actions import ActionLayout
from tfppo.envs.adapters import kinds
from tfppo.envs.adapters.kinds import Env
from tfppo.envs.adapters.policy_groups import group_agents
from tfppo.envs.checks import conform
from tfppo.envs.episodes import info_entry
from tfppo.envs.masks import layout_of
from tfppo.envs.spaces import MASK
from tfppo.envs.spec import Spec
from tfppo.errors import EnvError, UsageError, brief, did_you_mean
from tfppo.rollout import DURATION, STREAMS, Rollout

#: The name of a single agent's policy.
SOLO = "policy"
_BUFFER_KEYS = {field.name for field in dataclasses.fields(Rollout)} | {"advantage", "target"}


@dataclasses.dataclass(frozen=True)
class InputSettings:
    """The settings that decide what each policy reads."""

    input_keys: tuple[str, ...]
    critic_inputs: tuple[str, ...]
    raw_inputs: tuple[str, ...]
    drop_inputs: tuple[str, ...]
    extra_keys: tuple[str, ...]
    point_at: str | None
    reward_weights: tuple[float, ...]
    constraints: Mapping[str, float]
    duration_key: str | None
    frame_stack: int
    centralized_critic: bool
    agent_id: bool
    team_reward: bool
    policy_groups: str | Mapping[str, Sequence[str]]
    #: Only the actor will run, so the environment need not have the `critic_inputs`.
    actor_only: bool = False


def discover(env: Env, settings: InputSettings, seed: int) -> dict[str, Spec]:
    """The spec of each policy, by name. It may reset `env`."""
    for observation_space, action_space in kinds.spaces_of(env):
        check_spaces(observation_space, action_space, settings)
    if kinds.kind_of(env) != "gymnasium":
        specs = _discover_agents(env, settings, seed)
    else:
        # Resetting a tensor environment would start TensorFlow before its threads are chosen.
        wants_state = _wants_state(env.observation_space, settings)
        reads_more = settings.input_keys or wants_state or kinds.mask_method(env)
        resets = reads_more or kinds.bare_tensor(env) is None
        first = (
            kinds.reset(env, seed)
            if resets
            else (copy.deepcopy(env.observation_space).sample(), {})
        )
        more: dict[str, Any] = {"wrappers": _wrappers_of(env)}
        if wants_state:
            state_space = _state_space(env, kinds.state_of(env))
            more |= {"critic_space": state_space, "critic_sees_actor": True}
        both = env.observation_space, env.action_space
        specs = {SOLO: describe(*both, *first, kinds.mask_method(env), settings, **more)}
    require_named_inputs(specs, settings)
    return specs


def check_spaces(observation_space: Space, action_space: Space, settings: InputSettings) -> None:
    nest.leaves(nest.without(observation_space, settings.drop_inputs), "observation")
    ActionLayout(action_space)


def describe(
    observation_space: Space,
    action_space: Space,
    observation: Any,
    info: Mapping[str, Any],
    method: Callable[[], Any] | None,
    settings: InputSettings,
    **more: Any,
) -> Spec:
    """The spec for a pair of spaces, given a first observation, its `info` and `more` fields."""
    hidden = settings.critic_inputs if settings.actor_only else ()
    visible = nest.without(observation_space, (*settings.drop_inputs, *hidden))
    source, mask = None, None
    if isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces:
        if not (isinstance(observation, Mapping) and MASK in observation):
            raise EnvError(f"The observation has no entry {MASK}, unlike its space.")
        source, mask = "observation", observation[MASK]
    elif info.get(MASK) is not None:
        source, mask = "info", info[MASK]
    elif method is not None:
        source, mask = "method", method()
    input_keys = [key for key in settings.input_keys if key not in hidden]
    for key in input_keys:
        if key not in info:
            raise UsageError(
                f"`input_keys` names {key}, which is not in the info that reset() returns."
                + did_you_mean(key, map(str, info))
            )
    read = {key: info[key] for key in input_keys}
    streams = [f"objective/{i}" for i in range(len(settings.reward_weights))]
    streams += [f"constraint/{key}" for key in settings.constraints]
    extras = [_extra(entry, info) for entry in settings.extra_keys]
    extras += [(STREAMS, (len(streams),), "float32")] if streams else []
    extras += [(DURATION, (), "float32")] if settings.duration_key else []
    spec = Spec(
        visible,
        action_space,
        mask_source=source,
        info_space=nest.space_like(read) if read else None,
        frame_stack=settings.frame_stack,
        extras=tuple(extras),
        streams=tuple(streams),
        critic_keys=() if settings.actor_only else settings.critic_inputs,
        raw_keys=settings.raw_inputs,
        dropped_keys=tuple(k for k in settings.drop_inputs if k in nest.keys(observation_space)),
        trimmed=bool(settings.critic_inputs or settings.drop_inputs),
        point_at=settings.point_at,
        **more,
    )
    if spec.pointed and not spec.actions.heads:
        raise UsageError(
            f"`point_at` needs a discrete action to choose with, not {brief(action_space)}."
        )
    if any(isinstance(leaf.space, nest.Mission) for leaf in spec.actor_leaves):
        spec = dataclasses.replace(spec, wrappers=(*spec.wrappers, "tfppo.envs.missions.encode"))
    size, parents = layout_of(mask, spec.actions, points=bool(spec.point_at))
    spec = dataclasses.replace(spec, mask_size=size, mask_parents=parents)
    if not spec.actor_leaves:
        raise UsageError(
            f"The observation space {brief(observation_space)} leaves the policy nothing to see."
        )
    spec.require_within_limits()
    for leaf in (x for x in spec.observation_leaves if not x.among):
        try:
            conform(leaf.pick(observation), leaf.shape, np.dtype(float))
        except (LookupError, TypeError):
            raise EnvError(f"The observation has no entry {leaf.path}, unlike its space.") from None
        except ValueError as error:
            problem = f"{leaf.name} from reset() does not fit {brief(leaf.space)}: {brief(error)}."
            raise EnvError(problem) from None
    return spec


def require_named_inputs(specs: Mapping[str, Spec], settings: InputSettings) -> None:
    """Refuses a name in `critic_inputs`, `raw_inputs` or `drop_inputs` that no policy has."""
    known = {key for spec in specs.values() for key in spec.keys}
    dropped = {key for spec in specs.values() for key in spec.dropped_keys}
    wanted = {"critic_inputs": known, "raw_inputs": known, "drop_inputs": dropped}
    for setting, found in {} if settings.actor_only else wanted.items():
        for key in sorted(set(getattr(settings, setting)) - found):
            hint = did_you_mean(key, known) or f" It has {brief(', '.join(sorted(known)))}."
            raise UsageError(f"`{setting}` names {key}, which is no input of the policy.{hint}")


def _wrappers_of(env: Env) -> tuple[str, ...]:
    return wrappers.to_apply(wrappers.in_effect(kinds.layers(env)[1:]))


def _wants_state(observation_space: Space, settings: InputSettings) -> bool:
    """Whether `state` in `critic_inputs` means the method. An entry of that name comes first."""
    taken = {*nest.keys(observation_space), *settings.input_keys}
    return "state" in set(settings.critic_inputs) - taken and not settings.actor_only


def _extra(entry: str, info: Mapping[str, Any]) -> tuple[str, tuple[int, ...], str]:
    key, shape, dtype = [*entry.split(":"), "", ""][:3]
    if key in _BUFFER_KEYS or key.partition("/")[0] in _BUFFER_KEYS:
        raise UsageError(
            f"`extra_keys`: {key} would duplicate a key that the buffer has already. "
            "Rename the entry in a wrapper."
        )
    try:
        sizes = tuple(map(int, shape.split("x"))) if shape else np.shape(info_entry(info, key))
        if np.dtype(dtype or "float32").kind not in "biuf" or min(sizes, default=1) < 1:
            raise ValueError
    except (TypeError, ValueError):
        raise UsageError(
            f"`extra_keys`: {entry!r} is not key[:shape[:dtype]], such as cost or goal:2x3:int64."
        ) from None
    return key, sizes, np.dtype(dtype or "float32").name


def _discover_agents(env: Env, settings: InputSettings, seed: int) -> dict[str, Spec]:
    if parallel := kinds.kind_of(env) == "parallel":
        observations, infos = kinds.reset(env, seed)
    else:
        env.reset(seed=seed)
        observations, infos = {agent: env.observe(agent) for agent in env.agents}, env.infos
    critic: dict[str, Any] = {}
    if _wants_state(kinds.spaces_of(env)[0][0], settings):
        critic["critic_space"] = _state_space(env, _game_state(env))
        critic["critic_sees_actor"] = not settings.centralized_critic
    elif settings.centralized_critic and not settings.actor_only:
        state = _game_state(env)
        everybody = _all_observations(env, settings)
        critic["critic_space"] = everybody if state is None else _state_space(env, state)
    method = kinds.mask_method(env)

    def spec(agents: list[kinds.Agent]) -> Spec:
        # The agent to move is the surest to show a mask; a late joiner has shown nothing yet.
        order = [getattr(env, "agent_selection", None), *env.agents, *agents]
        agent = next(agent for agent in order if agent in agents)
        observation_space, action_space = env.observation_space(agent), env.action_space(agent)
        info = dict(infos.get(agent) or {})
        for other in env.agents:
            missing = (infos.get(other) or {}).items()
            info |= {key: value for key, value in missing if key not in info and key != MASK}
        heads = ActionLayout(action_space).counts
        masked = any(MASK in (infos.get(other) or {}) for other in env.agents)
        moving = env.agents if parallel else order[:1]
        # One that is not asked yet is taken to have masks like another with the same actions.
        alike = [x for x in (agent, *moving) if x in moving and env.action_space(x) == action_space]
        all_legal = np.ones(heads.sum())
        if masked and agent not in moving and heads.size:
            theirs = (infos.get(alike[0]) or {}).get(MASK) if alike else None
            info.setdefault(MASK, all_legal if theirs is None else theirs)
        return describe(
            observation_space,
            action_space,
            observations[agent] if agent in observations else observation_space.sample(),
            info,
            (lambda: kinds.own_mask(method, alike[0]) if alike else all_legal) if method else None,
            settings,
            agents=tuple(map(str, agents)),
            agent_id=settings.agent_id,
            outlives=settings.team_reward,
            wrappers=_wrappers_of(env),
            **critic,
        )

    groups = group_agents(env, settings.policy_groups, settings.drop_inputs)
    return {name: spec(agents) for name, agents in groups.items()}


def _game_state(env: Env) -> Any:
    try:
        return env.state()
    except (NotImplementedError, AttributeError):
        return None
    except TypeError:
        if callable(env.unwrapped.state):
            raise
        return None  # Some games keep a variable under that name.


def _state_space(env: Env, state: Any) -> Space:
    if state is None:
        raise UsageError("`critic_inputs` names state, but the environment has no state() method.")
    declared = getattr(env, "state_space", None) or getattr(env.unwrapped, "state_space", None)
    if not isinstance(declared, Space) or declared.shape not in (None, np.shape(state)):
        declared = nest.space_like(state)
    return spaces.Dict({"state": declared})


def _all_observations(env: Env, settings: InputSettings) -> Space:
    seen = []
    for space, _ in kinds.spaces_of(env):
        space = nest.without(space, settings.drop_inputs)
        if isinstance(space, spaces.Dict):
            space = spaces.Dict([(key, part) for key, part in space.spaces.items() if key != MASK])
        seen.append(space)
    return spaces.Dict({"observations": spaces.Tuple(seen)})
