"""Stops a run at the step where an environment gives something that cannot be learned from."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfppo.envs.time_step import TimeStep
from tfppo.errors import EnvError

#: Says, for a message, how far a copy of the environment has got.
When = Callable[[int], str]


class TimeStepChecker:
    """Checks a frame after each step: every number is finite, and whoever must act can."""

    def __init__(self, frame: TimeStep) -> None:
        self._frame = frame
        extras = {f"info[{key!r}]": array for key, array in frame.extras.items()}
        self._present = [
            *((name, x, True) for name, x in _floats({"reward": frame.reward} | extras)),
            *((name, x, frame.acting) for name, x in _floats(frame.inputs)),
        ]
        self._final = _floats(frame.final)
        firsts = frame.spec.mask_index[:, 0] if frame.spec.mask_size else np.zeros(0, int)
        #: Where each masked head begins in the flat mask.
        self._heads = firsts[firsts < frame.spec.mask_size]

    def inspect(self, when: When) -> None:
        frame = self._frame
        for name, array, used in self._present:
            if np.count_nonzero(np.isfinite(array)) < array.size:
                self._require_finite(name, array, used, when)
        if np.count_nonzero(frame.ended) > np.count_nonzero(frame.terminated):
            for name, array in self._final:
                self._require_finite(name, array, frame.ended & ~frame.terminated, when)
        if len(self._heads):
            free = np.logical_or.reduceat(frame.mask, self._heads, axis=1).all(axis=1)
            for lane in np.flatnonzero(frame.acting & ~free):
                fix = " End the episode there, or allow an action that does nothing."
                raise self._error(lane, "must act but has no legal action", when, fix)

    def _require_finite(self, name: str, array: np.ndarray, used: Any, when: When) -> None:
        bad = ~np.isfinite(array)
        for lane in np.flatnonzero(bad.reshape(len(array), -1).any(axis=1) & used):
            value = "NaN" if np.isnan(array[lane]).any() else "infinity"
            raise self._error(lane, f"returned {value} in its {name}", when)
        array[bad] = 0  # Nobody reads these.

    def _error(self, lane: Any, problem: str, when: When, fix: str = "") -> EnvError:
        env = lane // len(self._frame.spec.agents)
        return EnvError(f"{self._frame.describe(lane)} {problem} {when(env)}.{fix}")


def _floats(arrays: dict[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    return [(name, array) for name, array in arrays.items() if array.dtype.kind == "f"]
