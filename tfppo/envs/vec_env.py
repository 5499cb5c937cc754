"""Many copies of an environment as arrays: checked, stacked, and restorable in mid-episode."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tfppo.config import Config
from tfppo.envs.checks import TimeStepChecker
from tfppo.envs.frame_stack import FrameStack
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import Episode, TimeStep
from tfppo.errors import EnvError, UsageError

#: Episodes whose actions take more bytes than this, over all copies, are not kept for replay.
_REPLAY_LIMIT = 16 * 2**20


class Vectorizer(Protocol):
    """A way to step the copies: in this process, in workers, or by a vector environment."""

    frames: dict[str, TimeStep]
    replayable: bool

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> None: ...
    def step(self, running: np.ndarray | None) -> list[Episode]: ...
    def close(self) -> None: ...


class VecEnv:
    """Write actions into `frames`, call `step`, and read what followed from `frames`."""

    def __init__(
        self,
        vectorizer: Vectorizer,
        source: EnvRecipe | None,
        config: Config,
        seeds: np.random.SeedSequence,
    ) -> None:
        self.vectorizer, self.source, self.config = vectorizer, source, config
        self.num_env = config.num_env
        self._keys = seeds.generate_state(self.num_env, np.uint64).tolist()
        frames = vectorizer.frames
        self._stacks = {k: FrameStack(v) for k, v in frames.items() if config.frame_stack > 1}
        #: By policy name.
        self.frames = frames | {name: stack.frame for name, stack in self._stacks.items()}
        self._inspectors = [TimeStepChecker(frame) for frame in frames.values()]
        self._actions = [array for frame in frames.values() for array in frame.action.values()]
        self._step_bytes = sum(array.nbytes for array in self._actions)
        self._played = bytearray()
        #: Steps of the pool so far, and at which of them each copy's episode began.
        self.clock = 0
        self._began = np.zeros(self.num_env, np.int64)
        self._episodes = np.full(self.num_env, -1)
        self._closed = False
        #: The most steps in an episode, if that is known.
        self.time_limit: int | None = None

    @property
    def specs(self) -> dict[str, Spec]:
        return {name: frame.spec for name, frame in self.frames.items()}

    @property
    def spec(self) -> Spec:
        """The spec of the only policy."""
        if len(self.frames) > 1:
            raise UsageError(f"There are several policies, {', '.join(self.frames)}: use specs.")
        return next(iter(self.specs.values()))

    @property
    def lengths(self) -> np.ndarray:
        """Steps so far in each copy's episode."""
        return self.clock - self._began

    def reset(self) -> None:
        """Begins a new episode in every copy."""
        self._episodes += 1
        self._began[:] = self.clock
        self._played.clear()
        self.vectorizer.reset(self._keys, self._episodes.tolist())
        self._arrive(None)

    def step(self, running: np.ndarray | None = None) -> list[Episode]:
        """Steps the `running` copies, or all. The others must be at the start of an episode."""
        for array in self._actions:
            self._played += array.data
        if len(self._played) > 2 * _REPLAY_LIMIT or self.clock % 1024 == 0:
            needed = min(int(self.lengths.max() + 1) * self._step_bytes, _REPLAY_LIMIT)
            del self._played[:-needed]
        episodes = self.vectorizer.step(running)
        self.clock += 1
        self._arrive(running)
        if running is not None:
            self._began[~running] += 1
        for episode in episodes:
            self._began[episode.env] = self.clock
            self._episodes[episode.env] += 1
        return episodes

    def count(self, running: np.ndarray | None) -> int:
        """How many real environment steps the next `step` takes."""
        if (
            not self.vectorizer.replayable
        ):  # A vector environment's copy may spend the step resetting.
            (frame,) = self.frames.values()
            running = frame.acting if running is None else frame.acting & running
        return self.num_env if running is None else int(np.count_nonzero(running))

    def play_episodes(
        self, count: int, step: Callable[[np.ndarray], list[Episode]], limit: int
    ) -> list[Episode]:
        """Calls `step(running)` until every copy has played its share of `count` episodes.

        Shares are fixed beforehand because the first episodes to finish are the short ones.
        """
        owed = (count + np.arange(self.num_env)[::-1]) // self.num_env
        episodes = []
        while np.count_nonzero(owed):
            for env in np.flatnonzero(self.lengths >= limit):
                raise EnvError(
                    f"Environment {env}'s episode has not ended after {limit:,} steps. Give it a "
                    "time limit (gymnasium.wrappers.TimeLimit), or raise --episode_limit."
                )
            for episode in step(owed > 0):
                owed[episode.env] -= 1
                episodes.append(episode)
        return episodes

    def _arrive(self, running: np.ndarray | None) -> None:
        for inspector in self._inspectors:
            inspector.inspect(self._when)
        for stack in self._stacks.values():
            stack.push(running is None or running.repeat(len(stack.frame.spec.agents)))

    def _when(self, env: int) -> str:
        return f"at step {self.clock} (step {self.lengths[env]} of its episode)"

    def state(self) -> dict[str, Any]:
        """Enough to replay each copy's episode up to now: its number, and the actions since."""
        needed = int(self.lengths.max()) * self._step_bytes
        whole = needed <= len(self._played)
        played = self._played[len(self._played) - needed :] if whole else b""
        return {
            "clock": self.clock,
            "episodes": self._episodes.copy(),
            "lengths": self.lengths,
            "actions": np.frombuffer(played, np.uint8),
            "checksum": self._checksum(),
            "replayable": whole and self.vectorizer.replayable and self.config.reseed_episodes,
        }

    def restore(self, state: dict[str, Any], replay: bool = True) -> bool:
        """Replays the episodes of `state`. False if that fails; a `reset` must then follow."""
        restored = (
            replay and state["replayable"] and self.vectorizer.replayable and self._replay(state)
        )
        if not restored:
            self.clock, self._episodes = state["clock"], state["episodes"].copy()
            self._began[:] = self.clock
        return bool(restored)

    def _replay(self, state: dict[str, Any]) -> bool:
        lengths, played = state["lengths"], memoryview(state["actions"].tobytes())
        self.clock, self._episodes = state["clock"] - int(lengths.max()), state["episodes"] - 1
        self.reset()
        for remaining in range(int(lengths.max()), 0, -1):
            for array in self._actions:
                array.flat[:] = np.frombuffer(played[: array.nbytes], array.dtype)
                played = played[array.nbytes :]
            try:
                if self.step(lengths >= remaining):
                    return False
            except Exception:  # In a game that went differently, the action may be illegal.
                return False
        return self._checksum() == state["checksum"]

    def _checksum(self) -> int:
        checksum = 0
        for frame in self.vectorizer.frames.values():
            for array in (frame.mask, *frame.inputs.values()):
                checksum = zlib.crc32(array[frame.acting].tobytes(), checksum)
        return checksum

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.vectorizer.close()
