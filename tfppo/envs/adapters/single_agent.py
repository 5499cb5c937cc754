"""One copy of an environment, playing episode after episode into its lanes of the frames."""

import abc
from collections.abc import Mapping
from typing import Any

from tfppo.config import Config
from tfppo.envs.adapters.agent_slot import AgentSlot
from tfppo.envs.adapters.discovery import mask_method
from tfppo.envs.time_step import Episode, TimeStep
from tfppo.errors import EnvError


class EnvAdapter(abc.ABC):
    """What all kinds of environment share: seeds, and the record of the episode."""

    def __init__(self, env: Any, index: int, config: Config) -> None:
        self.env, self.index, self.config = env, index, config
        self._mask_method = mask_method(env)
        self._key = self._episode = self._length = 0
        self._info: dict[str, float] = {}

    def reset(self, key: int, episode: int) -> None:
        """Begins episode number `episode` of the stream that `key` names."""
        self._key, self._episode, self._length, self._info = key, episode, 0, {}
        self._clear()
        self._begin(_seed(key, episode))

    @abc.abstractmethod
    def step(self) -> Episode | None:
        """Plays the frames' actions. If that ends the episode, returns it and begins the next."""

    @abc.abstractmethod
    def _clear(self) -> None:
        """Zeroes the signals of this game's lanes."""

    @abc.abstractmethod
    def _begin(self, seed: int | None) -> None:
        """Resets the environment and asks for the first decisions."""

    def _finish(self, reward: float, agent_rewards: dict[str, float]) -> Episode:
        episode = Episode(self.index, reward, self._length, agent_rewards, self._info)
        self._episode, self._length, self._info = self._episode + 1, 0, {}
        self._begin(_seed(self._key, self._episode) if self.config.reseed_episodes else None)
        return episode


class GymnasiumAdapter(EnvAdapter):
    """A Gymnasium environment."""

    def __init__(
        self, env: Any, index: int, frames: Mapping[str, TimeStep], config: Config
    ) -> None:
        super().__init__(env, index, config)
        (self._frame,) = frames.values()
        self._seat = AgentSlot(self._frame, index)
        self._reads_info = bool(config.info_keys or config.extra_keys or config.episodic_life)
        self._return, self._lives = 0.0, 0

    def step(self) -> Episode | None:
        seat, signals = self._seat, self._frame.signals
        result = self.env.step(seat.action())
        if len(result) != 5:
            raise EnvError(
                f"Environment {self.index}'s step() returned {len(result)} values. Return "
                "(observation, reward, terminated, truncated, info), as Gymnasium's do."
            )
        observation, reward, terminated, truncated, info = result
        if not isinstance(reward, float):
            reward = seat.number(reward, "reward")
        self._return += reward
        self._length += 1
        died = self._reads_info and self._read(info)
        if terminated or truncated:
            signals[self.index] = (reward, bool(terminated), True, True, True, True)
            if not terminated:
                seat.write(self._frame.final, observation, info)
            return self._finish(float(self._return), {})
        signals[self.index] = (reward, died, died, True, True, died)
        seat.show(observation, info, self._mask_method)
        return None

    def _read(self, info: Mapping[str, Any]) -> bool:
        """Takes what was asked for from `info`, and returns whether a life was lost."""
        self._seat.note(info)
        self._info |= self._seat.logged(info, self.config.info_keys)
        before, self._lives = self._lives, info.get("lives", 0)
        return self.config.episodic_life and 0 < self._lives < before

    def _clear(self) -> None:
        self._frame.signals[self.index] = (0, False, False, True, True, True)

    def _begin(self, seed: int | None) -> None:
        observation, info = self.env.reset(seed=seed)
        self._return, self._lives = 0.0, info.get("lives", 0)
        self._seat.show(observation, info, self._mask_method)


def _seed(key: int, episode: int) -> int:
    """31 well-mixed bits (SplitMix64), at a fraction of the cost of a `SeedSequence`."""
    bits = (key + 0x9E3779B97F4A7C15 * episode) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits >> 33
