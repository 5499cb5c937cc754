"""When an episode ends, how it is seeded, and what is recorded of it."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tfppo.config.values import REDUCTIONS

#: Stands for the time limit where there is none. It fits the int32 that counts steps in tensors.
NO_LIMIT = 2**31 - 1
#: With `practice_steps`, one episode in so many is whole.
_WHOLE = 8


@dataclasses.dataclass(frozen=True)
class Episode:
    """A finished episode of one environment, with raw rewards."""

    env: int
    #: The return; with several agents, its mean over those that took part.
    reward: float
    length: int
    agent_rewards: dict[str, float] = dataclasses.field(default_factory=dict)
    info: dict[str, float] = dataclasses.field(default_factory=dict)
    #: By agent: the sum of each objective and cost.
    streams: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict, kw_only=True)
    #: It had a `practice_limit`, so it says nothing about whole episodes, even if it ended sooner.
    is_practice: bool = dataclasses.field(default=False, kw_only=True)

    @property
    def own_streams(self) -> dict[str, dict[str, float]]:
        """Those of the agents whose `reward` it is."""
        return {k: x for k, x in self.streams.items() if k in (self.agent_rewards or [""])}

    @property
    def sums(self) -> dict[str, float]:
        """By stream: their mean."""
        return means(list(self.own_streams.values()))


def means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """By key, over the rows that have it."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: statistics.fmean(row[key] for row in rows if key in row) for key in keys}


def episode_ends(terminated: Any, truncated: Any, length: Any, time_limit: int) -> Any:
    """Whether an episode is over after `length` steps, for a batch of copies.

    An episode that is over but not `terminated` bootstraps from its final observation.
    """
    return terminated | truncated | (length >= time_limit)


def episode_seed(key: int, episode: int) -> int:
    """31 well-mixed bits (SplitMix64), at a fraction of the cost of a `SeedSequence`."""
    bits = (key + 0x9E3779B97F4A7C15 * episode) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits >> 33


def practice_limit(key: int, episode: int, most_steps: int) -> int:
    """The step at which an episode is cut short for practice, or `NO_LIMIT` for a whole one.

    Long episodes hold few starts, and mostly show a copy at its goal, or stuck for good.
    """
    if (key + episode) % _WHOLE == 0:
        return NO_LIMIT
    return 1 + episode_seed(~key, episode) % most_steps


def info_columns(info_keys: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each entry of `info_keys` as a key and a reduction, under the name that it is logged by."""
    split = {}
    for entry in info_keys:
        key, _, how = entry.rpartition(":")
        split[entry] = (key, how) if key and how in REDUCTIONS else (entry, "last")
    uses = collections.Counter(key for key, _ in split.values())
    return {key if uses[key] == 1 else entry: (key, how) for entry, (key, how) in split.items()}


def info_entry(info: object, key: str) -> Any:
    """`info[key]`, where `a/b` may also reach into a nested `info`. None if it is absent."""
    if not isinstance(info, Mapping):
        return None
    if key in info or "/" not in key:
        return info.get(key)
    outer, _, inner = key.partition("/")
    return info_entry(info.get(outer), inner)


class InfoTracker:
    """Reduces the `info_keys` over one copy's episode, and notices keys that never come."""

    def __init__(self, info_keys: Sequence[str], extra_keys: Iterable[str]) -> None:
        self._columns = info_columns(info_keys)
        self.keys = list(dict.fromkeys(key for key, _ in self._columns.values()))
        #: By key: the last value, the sum and the count in this episode.
        self._totals: dict[str, tuple[float, float, int]] = {}
        #: The wanted keys that no `info` has had yet, and the keys that were there instead.
        self.unseen = {*self.keys, *extra_keys}
        self.seen: set[str] = set()

    def notice(self, info: Mapping[str, Any]) -> None:
        if self.unseen:
            self.seen.update(info_paths(info))
            self.unseen -= self.seen

    def add(self, key: str, value: float) -> None:
        _, total, count = self._totals.get(key, (0, 0, 0))
        self._totals[key] = value, total + value, count + 1

    def finish(self) -> dict[str, float]:
        """The episode's values by column. The next `add` belongs to a new episode."""
        totals, self._totals = self._totals, {}
        values = {}
        for column, (key, how) in self._columns.items():
            if key in totals:
                last, total, count = totals[key]
                values[column] = {"last": last, "sum": total, "mean": total / count}[how]
        return values


def info_paths(info: Mapping[str, Any], levels: int = 4) -> Iterator[str]:
    for key, value in info.items():
        yield str(key)
        if levels and isinstance(value, Mapping):
            yield from (f"{key}/{path}" for path in info_paths(value, levels - 1))
