"""Steps some copies of an environment one after another, in this process or in a worker."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfppo.envs.adapters.base import EnvAdapter, EpisodeSettings
from tfppo.envs.adapters.kinds import Env, kind_of
from tfppo.envs.adapters.multi_agent import ParallelAdapter, TurnBasedAdapter
from tfppo.envs.adapters.single_agent import GymnasiumAdapter
from tfppo.envs.episodes import Episode
from tfppo.envs.time_step import TimeStep
from tfppo.errors import UsageError

_ADAPTERS: dict[str, Callable[..., EnvAdapter]] = {
    "gymnasium": GymnasiumAdapter,
    "parallel": ParallelAdapter,
    "turns": TurnBasedAdapter,
}
#: Lending each copy its own global generators costs more than a fast environment's step. So that
#: ends after this many steps, for the copies that have not drawn from them.
_PROBATION = 128


class SharedInstanceError(UsageError):
    """A factory gave the same environment again."""


class SerialVectorizer:
    """The `Vectorizer` for `envs`, which are given by their index among all copies."""

    replayable = True

    def __init__(
        self, envs: Mapping[int, Env], time_steps: dict[str, TimeStep], settings: EpisodeSettings
    ) -> None:
        require_distinct(envs.values())
        self.time_steps = time_steps
        self.adapters = [
            _ADAPTERS[kind_of(env)](env, index, time_steps, settings) for index, env in envs.items()
        ]
        self._probation, self._lends_streams = _PROBATION, True

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> None:
        for adapter in self.adapters:
            with adapter.streams:
                adapter.reset(keys[adapter.index], episodes[adapter.index])

    def step(self, running: np.ndarray | None) -> list[Episode]:
        adapters = self.adapters
        if running is not None:
            adapters = [adapter for adapter in adapters if running[adapter.index]]
        if not self._lends_streams:
            return [episode for adapter in adapters if (episode := adapter.step())]
        episodes = []
        for adapter in adapters:
            with adapter.streams:
                episodes.append(adapter.step())
        self._probation -= 1
        if not self._probation:
            self._lends_streams = any(adapter.streams.used for adapter in self.adapters)
        return list(filter(None, episodes))

    def each(self, method: str, arguments: Mapping[int, tuple[object, ...]]) -> dict[int, Any]:
        results, lends = {}, self._lends_streams and method in ("call", "set", "recall")
        for adapter in self.adapters:
            if adapter.index in arguments:
                with adapter.streams if lends else contextlib.nullcontext():
                    results[adapter.index] = getattr(adapter, method)(*arguments[adapter.index])
        return results

    def share_variables(self) -> None:
        """The copies see this process's own."""

    def close(self) -> None:
        for adapter in self.adapters:
            adapter.env.close()


def require_distinct(envs: Iterable[Env]) -> None:
    inner = [env.unwrapped for env in envs]
    if len(set(map(id, inner))) < len(inner):
        name = type(inner[0]).__name__
        raise SharedInstanceError(
            f"The copies of the environment share one instance of {name}, so each would step the "
            f"others' episodes. Make a new one in every call, as in lambda: {name}(), or pass the "
            "class. If there can be only one, set `num_env=1`."
        )
