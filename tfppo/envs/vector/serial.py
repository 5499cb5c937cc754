"""A block of games, stepped one after another, in this process or in a worker."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfppo.config import Config
from tfppo.envs.adapters.multi_agent import ParallelAdapter, TurnBasedAdapter
from tfppo.envs.adapters.single_agent import EnvAdapter, GymnasiumAdapter
from tfppo.envs.recipe import kind_of
from tfppo.envs.time_step import Episode, TimeStep

_GAMES: dict[str, Any] = {
    "gymnasium": GymnasiumAdapter,
    "parallel": ParallelAdapter,
    "turns": TurnBasedAdapter,
}


class SerialVectorizer:
    #: Its episodes depend on their seeds and actions alone, and single copies can wait.
    replayable = True

    def __init__(
        self, envs: Mapping[int, Any], frames: dict[str, TimeStep], config: Config
    ) -> None:
        self.frames = frames
        self.games: list[EnvAdapter] = [
            _GAMES[kind_of(env)](env, index, frames, config) for index, env in envs.items()
        ]

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> None:
        for game in self.games:
            game.reset(keys[game.index], episodes[game.index])

    def step(self, running: np.ndarray | None) -> list[Episode]:
        games = self.games if running is None else [g for g in self.games if running[g.index]]
        return [episode for game in games if (episode := game.step())]

    def close(self) -> None:
        for game in self.games:
            game.env.close()
