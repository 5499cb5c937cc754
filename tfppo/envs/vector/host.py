"""The far side of a worker, wherever it runs: some copies, and answers to a pool's requests."""

import pickle
import random
import traceback
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from tfppo.envs.recipe import Copies
from tfppo.envs.spec import Spec
from tfppo.envs.time_step import TimeStep
from tfppo.envs.vector import variables
from tfppo.envs.vector.serial import SerialVectorizer
from tfppo.envs.vectorizer import Outcome
from tfppo.errors import EnvError, Error


class Task(NamedTuple):
    """What every worker of a pool is sent first."""

    copies: Copies
    specs: dict[str, Spec]
    variables: list[tuple[variables.Place, object]]


class Lanes:
    """Some copies' part of the time steps, as it travels between two processes."""

    def __init__(self, time_steps: Mapping[str, TimeStep], copies: range) -> None:
        self._steps = list(time_steps.values())
        self.actions, self._shown, finals = [], [], []
        for step in self._steps:
            agents = len(step.spec.agents)
            lanes = slice(copies.start * agents, copies.stop * agents)
            fixed = [name for name in step.inputs if name not in step.rooms]
            self.actions += _bytes_of(step.action.values(), lanes)
            self._shown += _bytes_of([step.signals, step.mask, *step.extras.values()], lanes)
            self._shown += _bytes_of((step.inputs[name] for name in fixed), lanes)
            finals += _bytes_of((step.final[name] for name in fixed), lanes)
        self._with_finals = self._shown + finals

    def pack(self) -> tuple[list[bytes], list[Any]]:
        has_finals = any(np.count_nonzero(step.ended) for step in self._steps)
        items = [step.ragged for step in self._steps]
        for step in self._steps:
            step.ragged = {}
        return list(map(bytes, self._with_finals if has_finals else self._shown)), items

    def unpack(self, contents: list[bytes], items: list[Any]) -> None:
        for view, content in zip(self._with_finals, contents, strict=False):
            view[:] = content
        for step, ragged in zip(self._steps, items, strict=True):
            step.ragged.update(ragged)


class Host:
    """A request names one of these methods, with its arguments. An error is returned."""

    def answer(self, request: bytes) -> bytes:
        method = None
        try:
            method, *arguments = pickle.loads(request)
            dumps = cloudpickle.dumps if method == "each" else pickle.dumps
            return dumps(getattr(self, f"_{method}")(*arguments))
        except Error as error:
            return pickle.dumps(error)
        except Exception as error:
            if method == "each" and isinstance(error, AttributeError):
                return pickle.dumps(AttributeError(str(error)))
            text = f"An environment worker raised an error:\n{traceback.format_exc()}"
            return pickle.dumps(EnvError(text))

    def close(self) -> None:
        if hasattr(self, "_own"):
            self._own.close()

    def _open(self, task: bytes, block: range, indices: list[int]) -> None:
        copies, specs, self._variables = pickle.loads(task)
        for place, value in self._variables:
            if cloudpickle.dumps(variables.get(place)) != cloudpickle.dumps(value):
                variables.put(place, value, in_place=False)
        time_steps = {name: TimeStep(spec, copies.count) for name, spec in specs.items()}
        self._lanes = Lanes(time_steps, block)
        envs = copies.open_as_first(indices)
        self._own = SerialVectorizer(envs, time_steps, copies.episodes, copies)
        # For a copy that uses the global generators too seldom to be lent its own.
        random.seed(copies.seed + block.start)
        np.random.seed([copies.seed, block.start])

    def _share(self, changes: bytes) -> None:
        for number, change in pickle.loads(changes).items():
            variables.put(self._variables[number][0], *change)

    def _each(self, request: bytes) -> dict[int, Any]:
        return self._own.each(*pickle.loads(request))

    def _reset(self, keys: list[int], episodes: list[int]) -> object:
        return self._report(self._own.reset(keys, episodes))

    def _step(self, actions: list[bytes], running: bytes, starts: bytes, begins: bool) -> object:
        for view, content in zip(self._lanes.actions, actions, strict=True):
            view[:] = content
        mask = np.frombuffer(running, bool) if running else None
        return self._report(
            self._own.step(mask, pickle.loads(starts) if starts else {}, begins=begins)
        )

    def _begin(self, indices: list[int]) -> object:
        return self._report(self._own.begin_next(indices))

    def _report(self, outcome: Outcome) -> object:
        return outcome.episodes, outcome.failures, *self._lanes.pack()


def _bytes_of(arrays: Iterable[np.ndarray], lanes: slice) -> list[memoryview]:
    return [array[lanes].reshape(-1).view("u1").data for array in arrays if array.size]
