"""What all kinds of adapter share: seeds, attributes and the episode's record."""

import abc
import dataclasses
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from tfppo.envs.adapters import carryover
from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.adapters.kinds import Agent, Env, layers, mask_method
from tfppo.envs.adapters.ledger import Ledger
from tfppo.envs.episodes import (
    NO_LIMIT,
    Episode,
    InfoTracker,
    episode_seed,
    info_entry,
    practice_limit,
)
from tfppo.envs.random_streams import RandomStreams
from tfppo.errors import did_you_mean


@dataclasses.dataclass(frozen=True)
class EpisodeSettings:
    """The settings that an adapter reads."""

    reseed_episodes: bool
    max_episode_steps: int | None
    practice_steps: int
    episodic_life: bool
    team_reward: bool
    info_keys: tuple[str, ...]
    extra_keys: tuple[str, ...]
    reward_weights: tuple[float, ...]
    constraints: Mapping[str, float]
    duration_key: str | None

    def info_tracker(self) -> InfoTracker:
        stored = (entry.partition(":")[0] for entry in self.extra_keys)
        return InfoTracker(self.info_keys, [*stored, *self.constraints])

    def ledger(self, slots: Mapping[Agent, AgentSlot]) -> Ledger | None:
        asked = self.reward_weights, self.constraints, self.duration_key
        return Ledger(slots, *asked, self.team_reward) if any(asked) else None


class EnvAdapter(abc.ABC):
    """Plays one copy of an environment, episode after episode, into its lanes of the time steps."""

    _ledger: Ledger | None

    def __init__(self, env: Env, index: int, settings: EpisodeSettings) -> None:
        self.env, self.index, self.settings = env, index, settings
        #: What the copy gets in place of the global generators, where the vectorizer lends it that.
        self.streams = RandomStreams(index)
        self._mask_method = mask_method(env)
        self._time_limit, self._practises, self._is_practice = NO_LIMIT, False, False
        self._key = self._first = self._episode = self._length = 0
        self._info = settings.info_tracker()
        #: The environment's attributes after its first reset, and before its latest.
        self._at_first: carryover.Snapshot | None = None
        self._at_start: carryover.Snapshot | None = None
        self._carried: dict[str, Any] | None = None
        self._seeded = self._seeds_next = True

    def reset(self, key: int, episode: int) -> None:
        """Begins episode number `episode` of the stream that `key` names."""
        self._key, self._episode = key, episode
        self._info.finish()
        if self._ledger:
            self._ledger.finish()
        self._clear()
        self._next_episode(self._seeds_next)

    @abc.abstractmethod
    def step(self) -> Episode | None:
        """Plays the time steps' actions. If the episode ends, returns it."""

    def begin_next(self) -> None:
        """After the step that ended an episode, whose outcome stays in the time steps."""
        self._episode += 1
        self._next_episode(self.settings.reseed_episodes)

    def practise(self, practises: bool) -> None:
        """Says whether `practice_steps` holds, from the present episode on."""
        most, self._practises = self.settings.practice_steps, practises
        limit = practice_limit(self._key, self._episode, most) if practises else NO_LIMIT
        self._time_limit = min(limit, self.settings.max_episode_steps or NO_LIMIT)
        self._is_practice = limit < NO_LIMIT

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The method's result or the attribute's value, and the attributes that this changed."""
        if not callable(found := self.get(name)):
            return found, {}
        before, result = carryover.snapshot(self.env), found(*args, **kwargs)
        return result, carryover.changes(before, carryover.snapshot(self.env))

    def get(self, name: str) -> Any:
        if problem := self.lacks(name):
            raise AttributeError(problem)
        return getattr(self._owner(name), name)

    def set(self, name: str, value: Any) -> None:
        """A name that begins with a digit is the path of an attribute that `call` changed."""
        if not name[:1].isdigit():
            setattr(self._owner(name), name, value)
        elif value is not None:
            carryover.assign(self.env, {name: value})

    def lacks(self, name: str) -> str | None:
        """Says so, if neither the environment nor a wrapper has the attribute."""
        if hasattr(self._owner(name), name):
            return None
        known = {each for layer in layers(self.env) for each in dir(layer)}
        return f"The environment has no attribute {name}.{did_you_mean(name, known)}"

    def carried(self) -> dict[str, Any] | None:
        """What the present episode began with, beside its seed. None in the first episode."""
        if self._carried is None and self._at_first is not None and self._at_start is not None:
            changed = carryover.changes(self._at_first, self._at_start)
            self._carried = {"first": self._first, "seeded": self._seeded, "attributes": changed}
        return self._carried

    def recall(self, key: int, carried: dict[str, Any], replays: bool) -> None:
        """Returns to what was `carried`. If it `replays`, the next reset is as that one was."""
        if self._at_first is None:
            self.reset(key, carried.get("first", 0))  # Whatever that opened is opened anew.
        undone = carryover.changes(carryover.snapshot(self.env), self._at_first or {})
        carryover.assign(self.env, undone | carried["attributes"])
        self._seeds_next = carried["seeded"] or not replays

    def info_names(self) -> tuple[frozenset[str], frozenset[str]]:
        """The wanted keys that no `info` has had, and the keys that were there."""
        return frozenset(self._info.unseen), frozenset(self._info.seen)

    @abc.abstractmethod
    def _clear(self) -> None:
        """Zeroes the signals of this copy's lanes."""

    @abc.abstractmethod
    def _begin(self, seed: int | None) -> None:
        """Resets the environment and asks for the first decisions."""

    def _next_episode(self, seeded: bool) -> None:
        if self._at_first is not None:
            self._at_start, self._carried = carryover.snapshot(self.env), None
        self._length, self._seeded, self._seeds_next = 0, seeded, True
        self.practise(self._practises)
        seed = episode_seed(self._key, self._episode) if seeded else None
        if seed is not None:
            self.streams.reseed(seed)
        self._begin(seed)
        if self._at_first is None:
            self._first, self._at_first = self._episode, carryover.first_snapshot(self.env)

    def _finish(self, reward: float, agent_rewards: dict[str, float]) -> Episode:
        info, streams = self._info.finish(), self._ledger.finish() if self._ledger else {}
        record = self.index, reward, self._length, agent_rewards, info
        return Episode(*record, streams=streams, is_practice=self._is_practice)

    def _owner(self, name: str) -> object:
        """The outermost layer that has the attribute itself, or else the environment."""
        outwards = layers(self.env)
        owners = (x for x in reversed(outwards) if name in vars(x) or hasattr(type(x), name))
        return next(owners, outwards[0])


def track(tracker: InfoTracker, infos: Iterable[tuple[AgentSlot, Mapping[str, Any]]]) -> None:
    """Adds one step's `info_keys` to the `tracker`, as means over the agents that have them."""
    values: dict[str, list[float]] = {}
    for slot, info in infos:
        tracker.notice(info)
        for key in tracker.keys:
            if (entry := info_entry(info, key)) is not None:
                values.setdefault(key, []).append(slot.number(entry, f"info[{key!r}]"))
    for key, numbers in values.items():
        tracker.add(key, statistics.fmean(numbers))
