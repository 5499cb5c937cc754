"""Many copies of an environment as arrays: checked, stacked, and restorable in mid-episode."""

import contextlib
import traceback
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfppo.config import Config, stored
from tfppo.envs.action_log import ActionLog
from tfppo.envs.attributes import PAST, AttributeLog, Change
from tfppo.envs.checks import TimeStepChecker
from tfppo.envs.episodes import Episode, episode_seed
from tfppo.envs.failures import Failure, Failures
from tfppo.envs.frame_stack import FrameStack
from tfppo.envs.random_streams import RandomStreams
from tfppo.envs.recipe import EnvRecipe
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import CopyError
from tfppo.envs.vectorizer import Outcome, Start, Vectorizer
from tfppo.errors import EnvError, Error, UsageError

#: Decides and steps for the copies that are running, or for all. Returns the episodes that ended.
Step: TypeAlias = Callable[[np.ndarray | None], list[Episode]]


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
        self.attributes, self.failures = AttributeLog(), Failures()
        self._keys = seeds.generate_state(self.num_env, np.uint64).tolist()
        steps = vectorizer.time_steps
        self._stacks = {k: FrameStack(v) for k, v in steps.items() if v.spec.frame_stack > 1}
        #: By policy name.
        self.time_steps = steps | {name: stack.time_step for name, stack in self._stacks.items()}
        self._padded = [step for step in steps.values() if step.spec.sets]
        self._checkers = [TimeStepChecker(step, self._when) for step in steps.values()]
        actions = [array for step in steps.values() for array in step.action.values()]
        self._actions = ActionLog(actions if vectorizer.replayable else [], self.num_env)
        #: The copies that took the latest step, or None for all. And those whose episodes it `cut`
        #: short, by failing: their next step is a new copy's reset, in which they do not act.
        self.stepped: np.ndarray | None = None
        self.cut: np.ndarray | None = None
        self._starts: dict[int, Start] = {}
        #: Whether a failure is simply raised.
        self._strict = not vectorizer.replaces
        #: Whether the copies cut most of their episodes short. Never while whole ones are awaited.
        self._practises = False
        #: Steps so far. By copy: how many of them it has missed lately, and when its episode
        #: would have begun had it missed none.
        self.clock = 0
        self._missed, self._began = np.zeros((2, self.num_env), np.int64)
        self._episodes = np.full(self.num_env, -1)
        self._closed, self._streams = False, RandomStreams(0, patience=0)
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
        names = self.vectorizer.each("info_names", dict.fromkeys(range(self.num_env), ()))
        unseen, seen = zip(*names.values() or [((), ())], strict=True)
        return set(unseen[0]).intersection(*unseen), set().union(*seen)

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """Around many steps. A copy that seldom uses the global generators is still seeded."""
        self.attributes.require_complete()
        self.vectorizer.share_variables()
        try:
            with self._streams:
                self._streams.reseed(episode_seed(self._keys[0], -1 - self.clock))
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
        self._starts = {}
        for copy in range(self.num_env):
            self._next_episode(copy)
        try:
            self._accept(self.vectorizer.reset(self._keys, self._episodes.tolist()), None)
        except BaseException as error:
            self._halt(error)
            raise
        while self._starts:
            self.step(np.zeros(self.num_env, bool))

    def step(self, running: np.ndarray | None = None, wait: bool = True) -> list[Episode]:
        """Steps the `running` copies, or all. The others must be at the start of an episode.

        Inside `play_steps` and `play_episodes`, it need not `wait` for slow copies. Their lanes
        then stay as they are, and their actions must too, until they are among the `stepped`.
        """
        self.clock += 1
        try:
            running = self._without(running, self._starts) if self._starts else running
            # When the arrays for sets grow, and so how sums round, must not depend on timing.
            outcome = self.vectorizer.step(running, self._starts, wait or bool(self._padded))
            running = self._without(running, outcome.pending) if outcome.pending else running
            self._actions.add(running)
            if running is not None:
                self._miss(~running)
            return self._accept(outcome, running)
        except BaseException as error:
            self._halt(error)
            raise

    def count(self, running: np.ndarray | None) -> int:
        """How many real environment steps the next `step` takes."""
        if not self.vectorizer.replayable:  # A copy may spend the step resetting.
            (step,) = self.time_steps.values()
            running = step.acting if running is None else step.acting & running
        return self.num_env if running is None else int(np.count_nonzero(running))

    def play_steps(self, count: int, step: Step) -> list[Episode]:
        """Calls `step` until every copy has taken `count` steps. Returns the whole episodes."""

        def running(goal: int) -> Iterator[np.ndarray | None]:
            while self.clock < goal:
                yield None
            while (owing := self.clock - self._missed < goal).any() or self._starts:
                yield owing

        self._practise(bool(self.config.practice_steps))
        return [x for x in self._play(step, running(self.clock + count)) if not x.is_practice]

    def play_episodes(self, count: int, step: Step, limit: int) -> list[Episode]:
        """Calls `step` until every copy has played its share of `count` episodes.

        Shares are fixed beforehand because the first episodes to finish are the short ones.
        """
        owed = (count + np.arange(self.num_env)[::-1]) // self.num_env

        def running() -> Iterator[np.ndarray]:
            while np.count_nonzero(owed) or self._starts:
                for env in np.flatnonzero(self.lengths >= limit):
                    raise EnvError(
                        f"Environment {env}'s episode has not ended after {limit:,} steps. Give it "
                        "a time limit with `max_episode_steps`, or raise `episode_limit`."
                    )
                yield owed > 0

        def paying(running: np.ndarray | None) -> list[Episode]:
            for episode in (episodes := step(running)):
                owed[episode.env] -= 1
            return episodes

        self._practise(False)
        return self._play(paying, running())

    def _practise(self, practises: bool) -> None:
        if practises or self._practises:
            self._each("practise", practises)
        self._practises = practises

    def _play(self, step: Step, masks: Iterable[np.ndarray | None]) -> list[Episode]:
        """The episodes and the clock come out as in lockstep, whatever each copy's pace was."""
        episodes: list[tuple[int, Episode]] = []
        self._missed[:] = 0
        try:
            for running in masks:
                for episode in step(running):
                    episodes.append((self._taken(episode.env), episode))
        except BaseException:
            self.vectorizer.halt()
            raise
        self.clock -= (missed_by_all := int(self._missed.min()))
        self._began -= missed_by_all
        self._missed[:] = 0
        return [x for _, x in sorted(episodes, key=lambda pair: (pair[0], pair[1].env))]

    def _accept(self, outcome: Outcome, stepped: np.ndarray | None) -> list[Episode]:
        """Checks what has come, and goes on to new episodes where old ones ended or failed."""
        episodes, failures, pending = outcome
        for step in self._padded:
            step.pad()
        for copy in failures:
            self._silence(copy, has_ended=any(episode.env == copy for episode in episodes))
        while error := self._fault():
            # After an episode's end, the fault is the next one's if silencing that removes it.
            episodes = [x for x in episodes if not (x.env == error.env and x.env in failures)]
            failures[error.env] = error
            self._silence(error.env, has_ended=any(x.env == error.env for x in episodes))
        shown, self.stepped, self.cut = stepped, stepped, None
        if self._starts:
            shown = stepped | ~self._without(None, self._starts.keys() - pending)
            self._starts = {copy: x for copy, x in self._starts.items() if copy in pending}
        for stack in self._stacks.values():
            stack.push(shown is None or shown.repeat(len(stack.time_step.spec.agents)))
        for episode in episodes:
            self._next_episode(episode.env)
        if failures:
            self._replace([failures[copy] for copy in sorted(failures)], episodes)
        return episodes

    def _fault(self) -> CopyError | None:
        try:
            for checker in self._checkers:
                checker.check()
        except CopyError as error:
            return error
        return None

    def _silence(self, copy: int, has_ended: bool) -> None:
        """A failed copy asks for no decision. Its step counts only if an episode `has_ended`."""
        for step in self.vectorizer.time_steps.values():
            lanes = slice(copy * len(step.spec.agents), (copy + 1) * len(step.spec.agents))
            step.acting[lanes] = step.active[lanes] = False
            for array in () if has_ended else (step.signals, *step.extras.values()):
                array[lanes] = 0

    def _replace(self, errors: list[CopyError], episodes: list[Episode]) -> None:
        if self._strict:
            raise errors[0]
        self.failures.admit(list(map(self._failure, errors)), self.config, errors[0].__cause__)
        tried = self._without(self.stepped, ())
        self.cut = ~self._without(None, {x.env for x in errors} - {x.env for x in episodes})
        self.stepped = tried & ~self.cut
        self._miss(tried & self.cut)
        for copy in (error.env for error in errors):
            self._next_episode(copy)
            key, episode = self._keys[copy], int(self._episodes[copy])
            self._starts[copy] = Start(key, episode, self.attributes.given_to(copy))

    def _failure(self, error: CopyError) -> Failure:
        copy, recipe = error.env, self.recipe
        actions = self._actions.table(self.lengths, [copy])
        named = {"env": recipe.name, "env_kwargs": recipe.kwargs} if recipe else {}
        record = {
            "settings": stored.recorded(self.config.replace(**named)),
            "key": self._keys[copy],
            "clock": self._taken(copy),
            "episodes": self._episodes[[copy]],
            "lengths": self.lengths[[copy]] * (actions is not None),
            "actions": actions,
            "changes": [[*x[:2], [x.values[copy]]] for x in self.attributes.changes],
        }
        seed = episode_seed(self._keys[copy], int(self._episodes[copy]))
        return Failure(copy, seed, error.message(self._when(copy)), record)

    def reproduce(self, record: dict[str, Any]) -> None:
        """Plays the episode of a `Failure`'s record in the only copy, and raises what that does."""
        self._keys, self._strict = [record["key"]], True
        self.attributes.changes = [Change(*change) for change in record["changes"]]
        self._replay(record)

    def _halt(self, error: BaseException) -> None:
        """Drops what is under way. Raises an `EnvError` if that says more than the `error`."""
        self.vectorizer.halt()
        if isinstance(error, CopyError):
            raise self._timed(error) from error.__cause__
        if not (self.vectorizer.replaces or isinstance(error, Error | KeyboardInterrupt)):
            text = f"The vector environment raised an error:\n{traceback.format_exc()}"
            raise EnvError(text) from error

    def _without(self, copies: np.ndarray | None, others: Iterable[int]) -> np.ndarray:
        rest = np.ones(self.num_env, bool) if copies is None else copies.copy()
        rest[list(others)] = False
        return rest

    def _miss(self, copies: np.ndarray) -> None:
        self._missed += copies
        self._began += copies

    def _taken(self, copy: int) -> int:
        return self.clock - int(self._missed[copy])

    def _next_episode(self, copy: int) -> None:
        self._began[copy] = self.clock
        self._episodes[copy] += 1
        self._actions.clear(copy)

    def _each(self, method: str, *arguments: object) -> tuple[Any, ...]:
        results = self.vectorizer.each(method, dict.fromkeys(range(self.num_env), arguments))
        return tuple(results[index] for index in range(self.num_env))

    def _set(self, name: str, values: Mapping[int, object]) -> None:
        self.vectorizer.each("set", {index: (name, value) for index, value in values.items()})

    def _timed(self, error: CopyError) -> EnvError:
        return EnvError(error.message(self._when(error.env)))

    def _when(self, env: int) -> str:
        """Says, for a message, how far a copy has got."""
        return f"at step {self._taken(env)} (step {self.lengths[env]} of its episode)"

    def state(self) -> dict[str, Any]:
        """Enough to replay each copy's episode up to now: how it began, and the actions since."""
        if self._postponed:
            return self._postponed
        actions = self._actions.table(self.lengths, range(self.num_env))
        self._ask_what_is_carried()
        return {
            "clock": self.clock,
            "episodes": self._episodes.copy(),
            "lengths": self.lengths,
            "actions": np.zeros(0, np.uint8) if actions is None else actions,
            "checksum": self._checksum(),
            "rooms": [step.rooms for step in self._padded],
            "replayable": actions is not None and self.vectorizer.replayable,
            "attributes": self.attributes.state(),
            "carried": [[index, each] for index, each in self._carried.items() if each],
            "replaced": sorted(self.failures.replaced),
        }

    def past_failure(self, state: dict[str, Any]) -> dict[str, Any]:
        """An earlier `state`, from which a run will not stop at the failure that has come since."""
        if self.vectorizer.replaces:
            return state | {"failed": sorted(self.failures.known)}
        return state | {"replayable": False, "episodes": self._episodes.copy()}

    def restore(self, state: dict[str, Any], replay: bool = True) -> bool:
        """Replays the episodes of `state`. False if that fails; a `reset` must then follow."""
        self.attributes.restore(state["attributes"])
        self.failures.replaced = list(state.get("replaced", ()))
        self.failures.known.update(state.get("failed", ()))
        for step, rooms in zip(self._padded, state.get("rooms", ()), strict=False):
            step.resize(step.rooms | {x.name: rooms[x.name] for x in step.spec.leaves if x.among})
        replay = bool(replay and state["replayable"] and self.vectorizer.replayable)
        self._postponed = state if replay and self.attributes.missing else None
        if replay and not self._postponed and self._replays(state):
            return True
        starts = self._rewind(state, replays=False)
        for clock in sorted({change.clock for change in self.attributes.changes} - {PAST}):
            self._repeat_changes(starts, clock)
        self.clock, self._episodes = state["clock"], state["episodes"].copy()
        self._began[:] = self.clock
        return bool(self._postponed)

    def _ask_what_is_carried(self) -> None:
        """Where a worker has ended, the last answer stands."""
        self._carried |= self.vectorizer.each("carried", dict.fromkeys(range(self.num_env), ()))

    def _rewind(self, state: dict[str, Any], replays: bool) -> list[int]:
        """Puts every copy as it was before its episode began. Returns when that was."""
        starts = (state["clock"] - state["lengths"]).tolist()
        self._repeat_changes(starts, PAST)
        for name, values in self.attributes.unstored_values.items():
            self._set(name, dict(enumerate(values)))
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

    def _replays(self, state: dict[str, Any]) -> bool:
        strict, self._strict = self._strict, True
        try:
            return self._replay(state) and self._checksum() == state["checksum"]
        except EnvError:  # In a game that went differently, an action may be illegal.
            return False
        finally:
            self._strict = strict

    def _replay(self, state: dict[str, Any]) -> bool:
        """False if an episode ends on the way."""
        lengths, longest = state["lengths"], int(state["lengths"].max())
        self.clock, self._episodes = state["clock"] - longest, state["episodes"] - 1
        self._missed[:] = 0
        starts = self._rewind(state, replays=True)
        self._reset()
        for step in range(longest):
            self._repeat_changes(starts, self.clock)
            self._actions.write_back(state["actions"], step)
            if self.step(lengths >= longest - step):
                return False
        self._repeat_changes(starts, self.clock)
        return True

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
