"""Which agents share a policy, and what the policies are called."""

import re
from collections.abc import Collection, Mapping, Sequence

from tfppo.envs.adapters.kinds import Agent, Env
from tfppo.envs.spaces import to_json, without
from tfppo.errors import UsageError


def group_agents(
    env: Env, rule: str | Mapping[str, Sequence[str]], dropped: Collection[str]
) -> dict[str, list[Agent]]:
    """The agents of each policy, under names that are safe as directories."""
    agents = {str(agent): agent for agent in env.possible_agents}
    spaces = {}
    for name, agent in agents.items():
        seen = without(env.observation_space(agent), dropped)
        spaces[name] = repr((to_json(seen), to_json(env.action_space(agent))))
    named = _as_given(rule, spaces) if isinstance(rule, Mapping) else _by_rule(rule, spaces)
    groups: dict[str, list[Agent]] = {}
    for name, members in named:
        if len({spaces[member] for member in members}) > 1:
            raise UsageError(
                f"{', '.join(members)} have unequal spaces and cannot share a policy. "
                "Separate them in `policy_groups`, or use `policy_groups='spaces'`."
            )
        name = re.sub(r"[^\w-]", "_", name) or "_"
        while name in groups:
            name += "_"
        groups[name] = [agents[member] for member in members]
    return groups


def _as_given(
    groups: Mapping[str, Sequence[str]], spaces: dict[str, str]
) -> list[tuple[str, list[str]]]:
    if sorted(agent for members in groups.values() for agent in members) != sorted(spaces):
        raise UsageError(f"`policy_groups` must name each of {', '.join(spaces)} exactly once.")
    return [(name, list(members)) for name, members in groups.items() if members]


def _by_rule(rule: str, spaces: dict[str, str]) -> list[tuple[str, list[str]]]:
    """A group is named for its agents' prefix or, if that is ambiguous, for its first agent."""
    if rule == "agent":
        return [(agent, [agent]) for agent in spaces]
    found: dict[str, list[str]] = {}
    for agent in spaces:
        found.setdefault(spaces[agent] if rule == "spaces" else _prefix(agent), []).append(agent)
    prefixes = [set(map(_prefix, members)) for members in found.values()]
    stems = [each.pop() if len(each) == 1 else "shared" for each in prefixes]
    return [
        (stem if stems.count(stem) == 1 else members[0], members)
        for stem, members in zip(stems, found.values(), strict=True)
    ]


def _prefix(agent: str) -> str:
    return re.sub(r"[_-]?\d+$", "", agent) or "agent"
