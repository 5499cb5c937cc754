"""Steps some copies of an environment one after another, in this process or in a worker."""

import contextlib
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfppo.envs.adapters.base import EnvAdapter, EpisodeSettings
from tfppo.envs.adapters.kinds import Env, kind_of
from tfppo.envs.adapters.multi_agent import ParallelAdapter, TurnBasedAdapter
from tfppo.envs.adapters.single_agent import GymnasiumAdapter
from tfppo.envs.recipe import Copies
from tfppo.envs.time_step import CopyError, TimeStep
from tfppo.envs.vectorizer import Outcome, Start
from tfppo.errors import EnvError, UsageError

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
    """The `Vectorizer` for `envs`, which are given by their index among all copies.

    One that has failed is replaced by another of the `copies` or, without those, only reset.
    """

    replayable = replaces = True

    def __init__(
        self,
        envs: Mapping[int, Env],
        time_steps: dict[str, TimeStep],
        settings: EpisodeSettings,
        copies: Copies | None = None,
    ) -> None:
        require_distinct(envs.values())
        self.time_steps, self._settings, self._copies = time_steps, settings, copies
        self.adapters = [self._adapter(env, index) for index, env in envs.items()]
        self._probation, self._lends_streams = _PROBATION, True

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> Outcome:
        outcome = Outcome([], {}, [])
        for adapter in _lending(self.adapters):
            with _noting_failure(adapter.index, outcome):
                adapter.reset(keys[adapter.index], episodes[adapter.index])
        return outcome

    def step(
        self,
        running: np.ndarray | None,
        starts: Mapping[int, Start],
        wait: bool = True,
        begins: bool = True,
    ) -> Outcome:
        """Unless it `begins` the next episodes too, `begin_next` must follow."""
        outcome, adapters = Outcome([], {}, []), self.adapters
        if running is not None:
            adapters = [adapter for adapter in adapters if running[adapter.index]]
        if self._probation == 0:
            self._lends_streams = any(adapter.streams.used for adapter in self.adapters)
        self._probation -= 1
        for adapter in _lending(adapters) if self._lends_streams else adapters:
            try:
                if episode := adapter.step():
                    outcome.episodes.append(episode)
                    if begins:
                        adapter.begin_next()
            except Exception:
                with _noting_failure(adapter.index, outcome):
                    raise
        for index, start in starts.items():
            with _noting_failure(index, outcome):
                self._replace(index, start)
        return outcome

    def begin_next(self, indices: Sequence[int]) -> Outcome:
        outcome, adapters = Outcome([], {}, []), [x for x in self.adapters if x.index in indices]
        for adapter in _lending(adapters) if self._lends_streams else adapters:
            with _noting_failure(adapter.index, outcome):
                adapter.begin_next()
        return outcome

    def each(self, method: str, arguments: Mapping[int, tuple[object, ...]]) -> dict[int, Any]:
        results, lends = {}, self._lends_streams and method in ("call", "set", "recall")
        for adapter in self.adapters:
            if adapter.index in arguments:
                with adapter.streams if lends else contextlib.nullcontext():
                    results[adapter.index] = getattr(adapter, method)(*arguments[adapter.index])
        return results

    def share_variables(self) -> None:
        """The copies see this process's own."""

    def halt(self) -> None:
        """Nothing is ever under way."""

    def close(self) -> None:
        for adapter in self.adapters:
            adapter.env.close()

    def _adapter(self, env: Env, index: int) -> EnvAdapter:
        return _ADAPTERS[kind_of(env)](env, index, self.time_steps, self._settings)

    def _replace(self, index: int, start: Start) -> None:
        adapters = {adapter.index: adapter for adapter in self.adapters}
        if self._copies:
            with contextlib.suppress(Exception):  # It is broken, or went with its worker.
                adapters[index].env.close()
            adapters[index] = self._adapter(self._copies.open_as_first([index])[index], index)
            self.adapters = [adapters[i] for i in sorted(adapters)]
        with adapters[index].streams:
            for name, value in start.attributes:
                adapters[index].set(name, value)
            adapters[index].reset(start.key, start.episode)


def _lending(adapters: Iterable[EnvAdapter]) -> Iterator[EnvAdapter]:
    """Each has its own global generators until the next is asked for."""
    for adapter in adapters:
        with adapter.streams:
            yield adapter


@contextlib.contextmanager
def _noting_failure(index: int, outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except CopyError as error:
        outcome.failures[index] = error
    except Exception as error:
        text = f" {error}" if isinstance(error, EnvError) else f"\n{traceback.format_exc()}"
        failure = CopyError(index, f"Environment {index} raised an error", text.rstrip())
        outcome.failures[index], failure.__cause__ = failure, error


def require_distinct(envs: Iterable[Env]) -> None:
    inner = [env.unwrapped for env in envs]
    if len(set(map(id, inner))) < len(inner):
        name = type(inner[0]).__name__
        raise SharedInstanceError(
            f"The copies of the environment share one instance of {name}, so each would step the "
            f"others' episodes. Make a new one in every call, as in lambda: {name}(), or pass the "
            "class. If there can be only one, set `num_env=1`."
        )
