"""Many copies of an environment as arrays: checked, stacked, and restorable in mid-episode."""

import contextlib
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tfppo.config import Config
from tfppo.envs.attributes import PAST, AttributeLog
from tfppo.envs.checks import TimeStepChecker
from tfppo.envs.episodes import Episode, episode_seed
from tfppo.envs.frame_stack import FrameStack
from tfppo.envs.random_streams import RandomStreams
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import CopyError, TimeStep
from tfppo.errors import EnvError, UsageError

#: Episodes whose actions take more bytes than this, over all copies, are not kept for replay.
_REPLAY_LIMIT = 16 * 2**20


class Vectorizer(Protocol):
    """A way to step the copies: in this process, in workers, or by a vector environment."""

    #: By policy name.
    time_steps: dict[str, TimeStep]
    #: Its episodes depend on their seeds and actions alone, and single copies can wait.
    replayable: bool

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> None:
        """Begins the numbered episode of each copy's stream."""

    def step(self, running: np.ndarray | None) -> list[Episode]:
        """Steps the `running` copies, or all, and returns the episodes that ended."""

    def each(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Calls a method of `EnvAdapter` for some copies. Arguments and results go by index."""

    def share_variables(self) -> None:
        """Shows copies in other processes what has changed in this one's modules and classes."""

    def close(self) -> None: ...


class VecEnv:
    """The copies of an environment that a run steps together, as `make_envs` returns them.

    Write actions into `time_steps`, call `step`, and read what followed from `time_steps`.
    `config` holds the run's settings, resolved for this environment. A ready vector environment
    has no `recipe`.
    """

    def __init__(
        self,
        vectorizer: Vectorizer,
        recipe: EnvRecipe | None,
        config: Config,
        seeds: np.random.SeedSequence,
        time_limit: int | None = None,
    ) -> None:
        self.vectorizer, self.recipe, self.config = vectorizer, recipe, config
        #: The most steps in an episode, if that is known.
        self.time_limit = time_limit
        self.num_env = config.num_env
        self.attributes = AttributeLog()
        self._keys = seeds.generate_state(self.num_env, np.uint64).tolist()
        steps = vectorizer.time_steps
        self._stacks = {k: FrameStack(v) for k, v in steps.items() if v.spec.frame_stack > 1}
        #: By policy name.
        self.time_steps = steps | {name: stack.time_step for name, stack in self._stacks.items()}
        self._padded = [step for step in steps.values() if step.spec.sets]
        self._checkers = [TimeStepChecker(step, self._when) for step in steps.values()]
        self._actions = [array for step in steps.values() for array in step.action.values()]
        self._step_bytes = sum(array.nbytes for array in self._actions)
        self._played = bytearray()
        #: Steps of all copies together so far, and at which of them each copy's episode began.
        self.clock = 0
        self._began = np.zeros(self.num_env, np.int64)
        self._episodes = np.full(self.num_env, -1)
        self._closed = False
        #: By copy: what its episode began with, as last asked.
        self._carried: dict[int, Any] = {}
        #: A state whose replay waits for the attributes that are missing.
        self._postponed: dict[str, Any] | None = None

    @property
    def specs(self) -> dict[str, Spec]:
        return {name: step.spec for name, step in self.time_steps.items()}

    @property
    def spec(self) -> Spec:
        """The spec of the only policy."""
        if len(self.time_steps) > 1:
            raise UsageError(f"There are several policies, {', '.join(self.specs)}: use specs.")
        return next(iter(self.specs.values()))

    @property
    def seats(self) -> list[str]:
        """The agents that play each episode together."""
        return [agent for spec in self.specs.values() for agent in spec.agents]

    def statistics(self) -> dict[str, float]:
        """What the copies have to log beside their episodes, since this was last asked."""
        return {}

    @property
    def lengths(self) -> np.ndarray:
        """Steps so far in each copy's episode."""
        return self.clock - self._began

    @property
    def disturbed(self) -> bool:
        """Whether somebody else has reset a copy, so that its episode cannot go on."""
        return False

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of every copy, through its wrappers, and returns the results."""
        results, changed = zip(*self._each("call", name, args, kwargs), strict=True)
        for path in sorted(set().union(*changed)):
            values = [each.get(path) for each in changed]
            self.attributes.add(self.clock, path, values, int(self._began.min()))
        return results

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of every copy. As in Gymnasium, a method is called."""
        return self.call(name)

    def set_attr(self, name: str, values: Any, *, evaluation: bool = False) -> None:
        """Sets an attribute of every copy. A list or a tuple gives each copy a value of its own.

        Checkpoints keep the change. With `evaluation`, the copies made for evaluations get it too.
        """
        if not isinstance(values, list | tuple):
            values = [values] * self.num_env
        if len(values) != self.num_env:
            raise UsageError(
                f"set_attr takes a list as one value per copy, so it needs {self.num_env}, not "
                f"{len(values)}. To give every copy that list, pass [values] * {self.num_env}."
            )
        oldest = int(self._began.min())
        if name not in self.attributes and name not in self.attributes.missing:
            if all(problems := self._each("lacks", name)):
                raise UsageError(f"{problems[0]} set_attr only changes those that it has.")
            # Only a replay needs the old value, which may be absent or unable to leave its process.
            with contextlib.suppress(AttributeError, EnvError):
                self.attributes.add(PAST, name, self._each("get", name), oldest)
        self._set(name, dict(enumerate(values)))
        if self._postponed and self.attributes.missing == {name}:
            self.attributes.unstored.update(self._postponed["attributes"]["unstored"])
            if not self.restore(self._postponed):
                warnings.warn(
                    "The episodes could not be replayed, so new ones begin.", stacklevel=2
                )
                self.reset()
        self.attributes.add(self.clock, name, values, int(self._began.min()))
        if evaluation:
            self.attributes.share_with_evaluation(name, values)

    def unseen_info_keys(self) -> tuple[set[str], set[str]]:
        """The `info_keys` and `extra_keys` that no copy has given yet, and the keys that came."""
        unseen, seen = zip(*self._each("info_names"), strict=True)
        return set(unseen[0]).intersection(*unseen), set().union(*seen)

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """Around many steps. A copy that seldom uses the global generators is still seeded."""
        self.attributes.require_complete()
        self.vectorizer.share_variables()
        try:
            with RandomStreams(episode_seed(self._keys[0], -1 - self.clock), patience=0):
                yield
        except CopyError as error:
            raise self._timed(error) from None

    def confirm_specs(self) -> None:
        """Checks one copy's first observation, for a collector that steps none of them."""
        try:
            self.vectorizer.each("reset", {0: (self._keys[0], 0)})
        except CopyError as error:
            raise self._timed(error) from None

    def reset(self) -> None:
        """Begins a new episode in every copy."""
        self.attributes.require_complete()
        self.attributes.settle()
        self._reset()

    def _reset(self) -> None:
        self._episodes += 1
        self._began[:] = self.clock
        self._played.clear()
        try:
            self.vectorizer.reset(self._keys, self._episodes.tolist())
            self._arrive(None)
        except CopyError as error:
            raise self._timed(error) from None

    def step(self, running: np.ndarray | None = None) -> list[Episode]:
        """Steps the `running` copies, or all. The others must be at the start of an episode."""
        for array in self._actions:
            self._played += array.data
        if len(self._played) > 2 * _REPLAY_LIMIT or self.clock % 1024 == 0:
            needed = min(int(self.lengths.max() + 1) * self._step_bytes, _REPLAY_LIMIT)
            del self._played[:-needed]
        self.clock += 1
        try:
            episodes = self.vectorizer.step(running)
            self._arrive(running)
        except CopyError as error:
            raise self._timed(error) from None
        if running is not None:
            self._began[~running] += 1
        for episode in episodes:
            self._began[episode.env] = self.clock
            self._episodes[episode.env] += 1
        return episodes

    def count(self, running: np.ndarray | None) -> int:
        """How many real environment steps the next `step` takes."""
        if not self.vectorizer.replayable:  # A copy may spend the step resetting.
            (step,) = self.time_steps.values()
            running = step.acting if running is None else step.acting & running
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
                    "time limit with `max_episode_steps`, or raise `episode_limit`."
                )
            for episode in step(owed > 0):
                owed[episode.env] -= 1
                episodes.append(episode)
        return episodes

    def _arrive(self, running: np.ndarray | None) -> None:
        for step in self._padded:
            step.pad()
        for checker in self._checkers:
            checker.check()
        for stack in self._stacks.values():
            stack.push(running is None or running.repeat(len(stack.time_step.spec.agents)))

    def _each(self, method: str, *arguments: object) -> tuple[Any, ...]:
        results = self.vectorizer.each(method, dict.fromkeys(range(self.num_env), arguments))
        return tuple(results[index] for index in range(self.num_env))

    def _set(self, name: str, values: Mapping[int, object]) -> None:
        self.vectorizer.each("set", {index: (name, value) for index, value in values.items()})

    def _timed(self, error: CopyError) -> EnvError:
        return EnvError(error.message(self._when(error.env)))

    def _when(self, env: int) -> str:
        """Says, for a message, how far a copy has got."""
        return f"at step {self.clock} (step {self.lengths[env]} of its episode)"

    def state(self) -> dict[str, Any]:
        """Enough to replay each copy's episode up to now: how it began, and the actions since."""
        if self._postponed:
            return self._postponed
        needed = int(self.lengths.max()) * self._step_bytes
        whole = needed <= len(self._played)
        played = self._played[len(self._played) - needed :] if whole else b""
        self._ask_what_is_carried()
        return {
            "clock": self.clock,
            "episodes": self._episodes.copy(),
            "lengths": self.lengths,
            "actions": np.frombuffer(played, np.uint8),
            "checksum": self._checksum(),
            "rooms": [step.rooms for step in self._padded],
            "replayable": whole and self.vectorizer.replayable,
            "attributes": self.attributes.state(),
            "carried": [[index, each] for index, each in self._carried.items() if each],
        }

    def restore(self, state: dict[str, Any], replay: bool = True) -> bool:
        """Replays the episodes of `state`. False if that fails; a `reset` must then follow."""
        self.attributes.restore(state["attributes"])
        for step, rooms in zip(self._padded, state.get("rooms", ()), strict=False):
            step.resize(step.rooms | {x.name: rooms[x.name] for x in step.spec.leaves if x.among})
        replay = bool(replay and state["replayable"] and self.vectorizer.replayable)
        self._postponed = state if replay and self.attributes.missing else None
        if replay and not self._postponed and self._replay(state):
            return True
        starts = self._rewind(state, replays=False)
        for clock in sorted({change.clock for change in self.attributes.changes} - {PAST}):
            self._repeat_changes(starts, clock)
        self.clock, self._episodes = state["clock"], state["episodes"].copy()
        self._began[:] = self.clock
        return bool(self._postponed)

    def _ask_what_is_carried(self) -> None:
        with contextlib.suppress(EnvError):  # The workers have ended.
            self._carried = self.vectorizer.each("carried", dict.fromkeys(range(self.num_env), ()))

    def _rewind(self, state: dict[str, Any], replays: bool) -> list[int]:
        """Puts every copy as it was before its episode began. Returns when that was."""
        starts = (state["clock"] - state["lengths"]).tolist()
        self._repeat_changes(starts, PAST)
        carried = {i: (self._keys[i], each, replays) for i, each in state.get("carried", ())}
        self.vectorizer.each("recall", carried)
        return starts

    @contextlib.contextmanager
    def reseeded(self, seeds: np.random.SeedSequence) -> Iterator[None]:
        """Lends the copies to an evaluation, with its episodes. A `restore` must follow."""
        own, self._keys = self._keys, seeds.generate_state(self.num_env, np.uint64).tolist()
        self._episodes = np.full(self.num_env, -1)
        try:
            yield
        finally:
            self._keys = own

    def _repeat_changes(self, starts: Sequence[int], clock: int) -> None:
        for name, values in self.attributes.due(starts, clock):
            self._set(name, values)

    def _replay(self, state: dict[str, Any]) -> bool:
        lengths, played = state["lengths"], memoryview(state["actions"].tobytes())
        self.clock, self._episodes = state["clock"] - int(lengths.max()), state["episodes"] - 1
        starts = self._rewind(state, replays=True)
        self._reset()
        for remaining in range(int(lengths.max()), 0, -1):
            self._repeat_changes(starts, self.clock)
            for array in self._actions:
                array.flat[:] = np.frombuffer(played[: array.nbytes], array.dtype)
                played = played[array.nbytes :]
            try:
                if self.step(lengths >= remaining):
                    return False
            except Exception:  # In a game that went differently, the action may be illegal.
                return False
        self._repeat_changes(starts, self.clock)
        return self._checksum() == state["checksum"]

    def _checksum(self) -> int:
        checksum = 0
        for step in self.vectorizer.time_steps.values():
            for array in (step.mask, *step.inputs.values()):
                checksum = zlib.crc32(array[step.acting].tobytes(), checksum)
        return checksum

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._ask_what_is_carried()  # For a checkpoint that is written afterwards.
            self.vectorizer.close()
