"""Notices the entries of `info` that settings name, and that never come."""

import warnings

from tfppo.callbacks.base import Agent, Callback
from tfppo.errors import UsageError, brief, did_you_mean
from tfppo.logs.counters import Statistics

#: Episodes after which a key that no `info` has had is taken to be missing, and not just rare.
_EPISODES_WITHOUT_KEY = 200


class InfoKeys(Callback):
    def __init__(self) -> None:
        self._warned: set[str] = set()

    def on_start(self, agent: Agent) -> None:
        self._awaited = bool(agent.config.info_keys or agent.config.extra_keys)
        self._costs = set() if agent.counters.episodes else set(agent.config.constraints)

    def on_update(self, agent: Agent, statistics: Statistics) -> None:
        episodes = agent.counters.episodes
        if self._costs and (episodes or agent.finishing):
            self._require_costs(agent)
        if self._awaited and (episodes or agent.finishing):
            self._check(agent, final=agent.finishing or episodes >= _EPISODES_WITHOUT_KEY)

    def _require_costs(self, agent: Agent) -> None:
        """A cost under another name would leave the policy without its constraint."""
        unseen, seen = agent.collector.unseen_info_keys()
        for key in sorted(unseen & self._costs):
            raise UsageError(
                f"`constraints` names {key}, which no step's info has had."
                f"{did_you_mean(key, seen) or _others(seen)} If it is only rare, give 0 in other "
                "steps."
            )
        self._costs = set()

    def _check(self, agent: Agent, final: bool) -> None:
        unseen, seen = agent.collector.unseen_info_keys()
        unseen -= agent.config.constraints.keys() | self._warned
        for key in sorted(unseen):
            if (hint := did_you_mean(key, seen)) or final:
                is_stored = any(x.partition(":")[0] == key for x in agent.config.extra_keys)
                setting = "extra_keys" if is_stored else "info_keys"
                problem = f"`{setting}` names {key}, which no step's info has had."
                if is_stored and hint:  # Training would go on with zeros in its place.
                    raise UsageError(f"{problem}{hint} If it is only rare, give it in every info.")
                self._warned.add(key)
                warnings.warn(problem + (hint or _others(seen)), stacklevel=2)
        self._awaited = bool(unseen - self._warned)


def _others(seen: set[str]) -> str:
    return f" It has had {brief(', '.join(sorted(seen))) or 'no entries'}."
