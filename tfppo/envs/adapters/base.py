"""What all kinds of adapter share: seeds, attributes and the episode's record."""

import abc
import dataclasses
import statistics
from collections.abc import Iterable

from tfppo.aliases import Info
from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.adapters.kinds import Env, layers, mask_method
from tfppo.envs.episodes import NO_LIMIT, Episode, InfoTracker, episode_seed, info_entry
from tfppo.envs.random_streams import RandomStreams
from tfppo.errors import did_you_mean


@dataclasses.dataclass(frozen=True)
class EpisodeSettings:
    """The settings that an adapter reads."""

    reseed_episodes: bool
    max_episode_steps: int | None
    episodic_life: bool
    team_reward: bool
    info_keys: tuple[str, ...]
    extra_keys: tuple[str, ...]

    def info_tracker(self) -> InfoTracker:
        return InfoTracker(self.info_keys, (entry.partition(":")[0] for entry in self.extra_keys))


class EnvAdapter(abc.ABC):
    """Plays one copy of an environment, episode after episode, into its lanes of the time steps."""

    def __init__(self, env: Env, index: int, settings: EpisodeSettings) -> None:
        self.env, self.index, self.settings = env, index, settings
        #: What the copy gets in place of the global generators, where the vectorizer lends it that.
        self.streams = RandomStreams(index)
        self._mask_method = mask_method(env)
        self._time_limit = settings.max_episode_steps or NO_LIMIT
        self._key = self._episode = self._length = 0
        self._info = settings.info_tracker()

    def reset(self, key: int, episode: int) -> None:
        """Begins episode number `episode` of the stream that `key` names."""
        self._key, self._episode, self._length = key, episode, 0
        self._info.finish()
        self._clear()
        self._begin_seeded()

    @abc.abstractmethod
    def step(self) -> Episode | None:
        """Plays the time steps' actions. If the episode ends, returns it and begins the next."""

    def call(self, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        """The result of the environment's method, or the value of a plain attribute."""
        found = getattr(self._owner(name), name)
        return found(*args, **kwargs) if callable(found) else found

    def get(self, name: str) -> object:
        return getattr(self._owner(name), name)

    def set(self, name: str, value: object) -> None:
        owners = [layer for layer in layers(self.env) if _defines(layer, name)]
        setattr(owners[0] if owners else self.env.unwrapped, name, value)

    def info_names(self) -> tuple[frozenset[str], frozenset[str]]:
        """The wanted keys that no `info` has had, and the keys that were there."""
        return frozenset(self._info.unseen), frozenset(self._info.seen)

    @abc.abstractmethod
    def _clear(self) -> None:
        """Zeroes the signals of this copy's lanes."""

    @abc.abstractmethod
    def _begin(self, seed: int | None) -> None:
        """Resets the environment and asks for the first decisions."""

    def _begin_seeded(self) -> None:
        seed = episode_seed(self._key, self._episode)
        self.streams.reseed(seed)
        self._begin(seed)

    def _finish(self, reward: float, agent_rewards: dict[str, float]) -> Episode:
        episode = Episode(self.index, reward, self._length, agent_rewards, self._info.finish())
        self._episode, self._length = self._episode + 1, 0
        if self.settings.reseed_episodes:
            self._begin_seeded()
        else:
            self._begin(None)
        return episode

    def _owner(self, name: str) -> object:
        for layer in layers(self.env):
            if _defines(layer, name):
                return layer
        if hasattr(self.env.unwrapped, name):
            return self.env.unwrapped
        hint = did_you_mean(name, dir(self.env.unwrapped))
        raise AttributeError(f"The environment has no attribute {name}.{hint}")


def track(tracker: InfoTracker, infos: Iterable[tuple[AgentSlot, Info]]) -> None:
    """Adds one step's `info_keys` to the `tracker`, as means over the agents that have them."""
    values: dict[str, list[float]] = {}
    for slot, info in infos:
        tracker.notice(info)
        for key in tracker.keys:
            if (entry := info_entry(info, key)) is not None:
                values.setdefault(key, []).append(slot.number(entry, f"info[{key!r}]"))
    for key, numbers in values.items():
        tracker.add(key, statistics.fmean(numbers))


def _defines(layer: object, name: str) -> bool:
    """Whether a wrapper has the attribute itself, and does not just pass on its environment's."""
    return name in getattr(layer, "__dict__", ()) or hasattr(type(layer), name)
