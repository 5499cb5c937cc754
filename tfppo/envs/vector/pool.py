"""Blocks of copies in workers, each at its own pace. A `Transport` says where the workers run."""

import contextlib
import dataclasses
import math
import pickle
import weakref
from collections.abc import Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, Protocol

import cloudpickle
import numpy as np

from tfppo.envs.recipe import Copies
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import CopyError, TimeStep
from tfppo.envs.vector import variables
from tfppo.envs.vector.host import Lanes, Task
from tfppo.envs.vector.serial import SerialVectorizer
from tfppo.envs.vectorizer import Outcome, Start
from tfppo.errors import EnvError, UsageError

_ENDED = "The environment workers have ended. Make a new agent, or load one."
_START_SECONDS, _CLOSE_SECONDS = 120.0, 3.0
#: Once one block is back, the others get as long as another round of decisions would take, within
#: these bounds. So copies that are about as fast as each other stay in step.
_LEAST_GRACE, _MOST_GRACE = 1e-3, 20e-3


class Transport(Protocol):
    """Starts workers that each hold a `Host`, and carries one request at a time to each."""

    def start(self) -> Any:
        """A new worker, as anything hashable. It need not be up yet."""

    def send(self, worker: Any, request: bytes) -> None:
        """Neither waits for the answer nor minds a dead worker."""

    def ready(self, workers: list[Any], seconds: float) -> list[Any]:
        """Those that have answered or died, as soon as there is one, or none after `seconds`."""

    def receive(self, worker: Any) -> bytes:
        """Its answer, or else an `EOFError` such as "died of signal 9"."""

    def stop(self, workers: list[Any], seconds: float) -> None:
        """Gives them that long to close their hosts, and then kills them."""

    def close(self) -> None: ...


@dataclasses.dataclass
class _Block:
    name: str
    copies: range
    lanes: Lanes
    worker: Any = None
    #: The requests of its present job that have no answer yet, and the answers so far.
    requests: list[tuple[Any, ...]] = dataclasses.field(default_factory=list)
    answers: list[Any] = dataclasses.field(default_factory=list)
    deadline: float = math.inf
    #: How its worker was lost, until a step or a reset has reported that.
    lost: str | None = None


class WorkerPool:
    """A `Vectorizer` of `count` blocks.

    If this process `helps`, it steps the last block itself, in lockstep with the others. That is
    faster, since nobody has to be woken, but a crash or a hang in that block is then its own.
    """

    replayable = replaces = True

    def __init__(
        self,
        copies: Copies,
        specs: dict[str, Spec],
        classes: Sequence[type],
        count: int,
        timeout: float,
        transport: Transport,
        helps: bool = False,
    ) -> None:
        self._copies, self._specs, self._timeout = copies, specs, timeout
        self._transport, self._helps = transport, helps
        self._watcher = variables.Watcher(variables.find([*copies.recipe.code, *classes]))
        self.time_steps = {name: TimeStep(spec, copies.count) for name, spec in specs.items()}
        parts = [range(x[0], x[-1] + 1) for x in np.array_split(range(copies.count), count)]
        own = parts.pop() if helps else ()
        self._blocks = [
            _Block(_name(i, part), part, Lanes(self.time_steps, part))
            for i, part in enumerate(parts)
        ]
        self._busy: dict[Any, _Block] = {}
        self._returned = monotonic()
        self._release = weakref.finalize(self, _release, transport, self._blocks)
        try:
            self._ask(None)
            self._require_all()
            self._own = SerialVectorizer(copies.open(own), self.time_steps, copies.episodes, copies)
        except BaseException:
            self._release()
            raise

    def reset(self, keys: Sequence[int], episodes: Sequence[int]) -> Outcome:
        self.share_variables()
        self._ask(("reset", keys, episodes))
        return self._add(self._own.reset(keys, episodes), self._blocks)

    def step(
        self, running: np.ndarray | None, starts: Mapping[int, Start], wait: bool = True
    ) -> Outcome:
        mask, lost = b"" if running is None else running.tobytes(), []
        for block in self._blocks:
            if block.lost:
                lost.append(block)
            elif not block.requests:
                self._submit_step(
                    block, mask, {i: x for i, x in starts.items() if i in block.copies}
                )
        own = {i: x for i, x in starts.items() if i >= self._blocks[-1].copies.stop}
        outcome = self._own.step(running, own)
        grace = min(max(monotonic() - self._returned, _LEAST_GRACE), _MOST_GRACE)
        self._add(outcome, lost + self._gather(math.inf if wait or self._helps else grace))
        outcome.pending.extend(i for block in self._busy.values() for i in block.copies)
        self._returned = monotonic()
        return outcome

    def each(self, method: str, arguments: Mapping[int, tuple[object, ...]]) -> dict[int, Any]:
        """An error leaves the workers running. Where no result is needed, so does a lost one."""
        if method != "carried":
            self.share_variables()
        with _sending("The value"):
            request = cloudpickle.dumps((method, arguments))
        answers = self._ask(("each", request), revive=method != "carried")
        if method in ("call", "get", "lacks"):
            self._require_all()
        results = {index: result for answer in answers for index, result in answer.items()}
        return results | self._own.each(method, arguments)

    def share_variables(self) -> None:
        with _sending("A variable that the environment reads"):
            changes = self._watcher.changes()
            request = cloudpickle.dumps(changes)
        if changes:
            self._ask(("share", request), revive=False)

    def halt(self) -> None:
        self._busy.clear()
        _stop(self._transport, self._blocks)

    def close(self) -> None:
        self._release()
        self._own.close()

    def _submit_step(self, block: _Block, mask: bytes, starts: dict[int, Start]) -> None:
        if mask and not (starts or any(mask[block.copies.start : block.copies.stop])):
            return
        if block.worker is None:
            if not starts:
                raise EnvError(_ENDED)
            self._start(block, [])
        actions = list(map(bytes, block.lanes.actions))
        sent = cloudpickle.dumps(starts) if starts else b""
        block.requests.append(("step", actions, mask, sent, self._helps))
        block.answers = []
        self._send(block)

    def _start(self, block: _Block, indices: list[int]) -> None:
        if not self._release.alive:
            raise EnvError(_ENDED)
        values = [(place, variables.get(place)) for place in self._watcher.places]
        with _sending("The environment"):
            task = cloudpickle.dumps(Task(self._copies, self._specs, values))
        block.worker = self._transport.start()
        block.requests.append(("open", task, block.copies, indices))

    def _send(self, block: _Block) -> None:
        request = block.requests[0]
        patience = _START_SECONDS if request[0] == "open" else 0
        self._transport.send(block.worker, pickle.dumps(request))
        block.deadline = monotonic() + max(self._timeout, patience)
        self._busy[block.worker] = block

    def _ask(self, request: tuple[Any, ...] | None, revive: bool = True) -> list[Any]:
        """The answers of all workers that are not lost. Those that were halted may `revive`."""
        try:
            for block in self._blocks:
                block.answers = []
                if revive and block.worker is None and not block.lost:
                    self._start(block, list(block.copies))
            for block in self._blocks:
                if block.worker is not None:
                    block.requests += [request] if request else []
                    self._send(block)
            self._gather(math.inf)
        except BaseException:
            self.halt()
            raise
        return [_checked(answer) for block in self._blocks for answer in block.answers]

    def _gather(self, grace: float) -> list[_Block]:
        """The blocks whose jobs end, up to `grace` seconds after the first."""
        done, until = [], math.inf
        while self._busy and (now := monotonic()) < until:
            deadline = min(until, *(block.deadline for block in self._busy.values()))
            ready = self._transport.ready(list(self._busy), max(0, deadline - now))
            late = [x for x, block in self._busy.items() if block.deadline < now and x not in ready]
            for worker in ready + late:
                block = self._busy.pop(worker)
                self._receive(block, is_late=worker in late)
                if block.requests:
                    self._send(block)
                else:
                    done.append(block)
                    until = min(until, monotonic() + grace)
        return done

    def _receive(self, block: _Block, is_late: bool) -> None:
        try:
            if is_late:
                raise EOFError(f"stalled (no answer within `env_timeout`, {self._timeout:g} s)")
            answer = pickle.loads(self._transport.receive(block.worker))
        except EOFError as error:
            _stop(self._transport, [block], 0)
            block.lost = str(error)
            return
        method = block.requests.pop(0)[0]
        if method == "open":
            _checked(answer)
            return
        block.answers.append(answer)
        # Resets get a request of their own, so that a crash is put down to the right episode.
        if method == "step" and not self._helps and (episodes := _checked(answer)[0]):
            block.requests.append(("begin", [episode.env for episode in episodes]))

    def _add(self, outcome: Outcome, blocks: list[_Block]) -> Outcome:
        for block in blocks:
            for episodes, failures, *lanes in map(_checked, block.answers):
                outcome.episodes.extend(episodes)
                outcome.failures.update(failures)
                block.lanes.unpack(*lanes)
            if block.lost:
                problem = f"{block.name} {block.lost}"
                outcome.failures.update({i: CopyError(i, problem) for i in block.copies})
            block.answers, block.lost = [], None
        outcome.episodes.sort(key=lambda episode: episode.env)
        return outcome

    def _require_all(self) -> None:
        for block in self._blocks:
            if block.lost:
                raise EnvError(f"{block.name} {block.lost}.")


def _name(index: int, copies: range) -> str:
    held = f"environments {copies[0]} to {copies[-1]}" if copies[1:] else f"environment {copies[0]}"
    return f"Environment worker {index} ({held})"


def _checked(answer: Any) -> Any:
    if isinstance(answer, Exception):
        raise answer
    return answer


@contextlib.contextmanager
def _sending(what: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        problem = f"{what} cannot be sent to another process ({error})."
        raise UsageError(f"{problem} Use `vectorizer='sync'`.") from None


def _stop(transport: Transport, blocks: list[_Block], seconds: float = _CLOSE_SECONDS) -> None:
    workers = [block.worker for block in blocks if block.worker is not None]
    for block in blocks:
        block.worker, block.requests, block.lost = None, [], None
    transport.stop(workers, seconds)


def _release(transport: Transport, blocks: list[_Block]) -> None:
    _stop(transport, blocks)
    transport.close()
