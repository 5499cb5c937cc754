"""Finds what an environment gives that does not fit its spaces, at the step where it happens.

Shapes and types are checked as each value is copied, and ranges for all copies at once.
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from tfppo.envs.items import Items
from tfppo.envs.spaces import Leaf, LeafSpace, Links, Present, categories, stored_dtype
from tfppo.envs.time_step import TimeStep
from tfppo.errors import brief

_LARGEST = np.finfo(np.float32).max


def conform(value: object, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """`value` as an array of `shape` that `dtype` holds without loss, or else a `ValueError`.

    Axes of length 1 may differ. Nothing is broadcast, and no fraction is cut off.
    """
    array = np.asarray(value)
    if array.dtype.kind == "O" and all(isinstance(x, int | float | np.number) for x in array.flat):
        array = np.array(array.tolist(), float)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it is {brief(repr(value), 60)}, not numbers")
    if array.shape != shape:
        if np.squeeze(array).shape != tuple(size for size in shape if size != 1):
            raise ValueError(f"it has shape {array.shape}, not {shape}")
        array = array.reshape(shape)
    if dtype.kind != "f" and array.dtype != dtype:
        with np.errstate(invalid="ignore"):
            changed = array.astype(dtype) != array
        if changed.any():
            raise ValueError(f"it holds {array[changed].flat[0]}, which is no {dtype}")
    return array


def conform_items(leaf: Leaf, whole: Any) -> np.ndarray:
    """[count, ...]: a set's leaf, checked, from the `whole` Sequence or Graph that it picks."""
    assert leaf.among is not None
    (path, part, in_columns), space, dtype = leaf.among, leaf.space, stored_dtype(leaf.space)

    def has_columns(items: Any) -> bool:
        return isinstance(items, Mapping) or (in_columns and isinstance(items, tuple))

    def count_of(items: Any) -> int:
        while has_columns(items) and items:
            items = next(iter(items.values())) if isinstance(items, Mapping) else items[0]
        return 0 if items is None else len(items)

    graph = whole._asdict() if part and hasattr(whole, "_asdict") else whole
    items: Any
    items, *keys = (graph[leaf.path[len(path)]], *leaf.path[len(path) + 1 :]) if part else (whole,)
    count = count_of(graph["edge_links"] if part == "edges" else items)
    if isinstance(space, Present) or not (count or count_of(items)):
        return np.ones((count, *leaf.shape), dtype)
    for key in keys if part else leaf.path[len(path) :]:
        items = items[key] if has_columns(items) else [item[key] for item in items]
    values = conform(items, (count, *leaf.shape), dtype).astype(dtype)
    if isinstance(space, Links):
        nodes = count_of(graph["nodes"])
        for edge in np.flatnonzero(outside(values, np.array(0), np.array(nodes - 1))):
            raise ValueError(f"edge {edge} links {values[edge]}, but there are {nodes} nodes")
    elif not isinstance(space, spaces.Box):
        for item in np.flatnonzero(outside(values, *value_range(space))):
            raise ValueError(f"item {item} is {values[item]}, outside {brief(space, 40)}")
    elif not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    return values


def value_range(space: LeafSpace) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each element of a leaf that is not a Box."""
    counts, starts = categories(space)
    return starts.reshape(space.shape), (starts + counts - 1).reshape(space.shape)


def outside(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """[rows]: whether any element of a row is out of bounds, or NaN."""
    within = (values >= low) & (values <= high)
    return ~np.all(within.reshape(len(values), -1), axis=1)


class TimeStepChecker:
    """Checks a time step: every number is finite and in its range, and whoever must act can."""

    def __init__(self, step: TimeStep, when: Callable[[int], str]) -> None:
        self._step, self._when, spec = step, when, step.spec
        extras = {f"info[{key!r}]": array for key, array in step.extras.items()}
        self._outcomes = [
            (name, array)
            for name, array in ({"reward": step.reward} | extras).items()
            if array.dtype.kind == "f"
        ]
        # An absent agent is all zeros to a centralised critic, whatever its space.
        whole = [leaf for leaf in spec.critic_leaves if leaf.path[0] == "state"]
        self._spaces = {leaf.name: leaf.space for leaf in spec.observation_leaves + whole}
        ragged = {leaf.name for leaf in spec.leaves if leaf.among}  # Checked as they are read.
        #: By input: the bounds beyond which it gets a closer look.
        self._bounds = {
            name: bounds
            for name, array in step.inputs.items()
            if name not in ragged and (bounds := _tolerated(self._spaces.get(name), array))
        }
        simple = spec.mask_size and not spec.mask_parents
        firsts = spec.mask_index[:, 0] if simple else np.zeros(0, int)
        #: Where each masked head begins in the flat mask.
        self._heads = firsts[firsts < spec.mask_size]

    def check(self) -> None:
        step = self._step
        for name, array in self._outcomes:
            if np.count_nonzero(np.isfinite(array)) < array.size:
                self._require_finite(name, array, True)
        for name, (low, high) in self._bounds.items():
            array = step.inputs[name]
            if np.count_nonzero((array >= low) & (array <= high)) < array.size:
                self._examine(name, array, step.acting, step.acting & step.active)
        if np.count_nonzero(step.ended) > np.count_nonzero(step.terminated):
            cut = step.ended & ~step.terminated
            for name in self._bounds:  # Under a team reward, the dead end with zeros.
                self._examine(name, step.final[name], cut, cut & (not step.spec.outlives))
        if step.spec.pointed:
            self._require_an_item(step.spec.pointed)
        if step.spec.mask_size:
            for lane in np.flatnonzero(step.acting & ~self._can_act()):
                fix = " End the episode there, or allow an action that does nothing."
                raise step.error(lane, "must act but has no legal action", fix)

    def _require_an_item(self, items: Items) -> None:
        step, spec = self._step, self._step.spec
        legal = spec.legal(spec.within_items(step.inputs, step.mask))[:, 0]
        for lane in np.flatnonzero(step.active & ~legal.any(axis=1)):
            fix = " End the episode there, or add an item that stands for doing nothing."
            raise step.error(lane, f"must act but has no legal item in {items.name}", fix)
        counts, most = items.counts(step.inputs), spec.actions.counts[0]
        for lane in np.flatnonzero(step.active & (counts > most)):
            problem = f"has {counts[lane]} items in {items.name} but only {most} actions"
            raise step.error(lane, problem, " Enlarge the action space.")

    def _can_act(self) -> np.ndarray:
        spec, mask = self._step.spec, self._step.mask
        if spec.tables and spec.mask_parents:
            return np.asarray(spec.tables.legal(mask)[0].any(axis=1))
        return np.asarray(np.logical_or.reduceat(mask, self._heads, axis=1).all(axis=1))

    def _examine(self, name: str, array: np.ndarray, used: np.ndarray, real: np.ndarray) -> None:
        """`used` lanes must be finite, and `real` ones in their space."""
        if array.dtype.kind == "f":
            self._require_finite(name, array, used)
        low, high = self._bounds[name]
        for lane in np.flatnonzero(real & outside(array, low, high))[:1]:
            row, space = array[lane : lane + 1], self._spaces[name]
            value = row[(row < low[lane]) | (row > high[lane])][0]
            problem = f"gave {value:g} in its {name}, outside {brief(space, 80)},"
            if not isinstance(space, spaces.Box):
                raise self._step.error(lane, problem, " Correct the value or the space.")
            # A Box's bounds are often only a guess, and the network can take any number.
            error = self._step.error(lane, problem, " Training goes on, but check its bounds.")
            warnings.warn(error.message(self._when(error.env)), stacklevel=2)
            low[...], high[...] = _widest(low.dtype)

    def _require_finite(self, name: str, array: np.ndarray, used: np.ndarray | bool) -> None:
        bad = ~np.isfinite(array)
        for lane in np.flatnonzero(bad.reshape(len(array), -1).any(axis=1) & used):
            value = "NaN" if np.isnan(array[lane]).any() else "infinity"
            raise self._step.error(lane, f"returned {value} in its {name}")
        array[bad] = 0  # Nobody reads these.


def _tolerated(space: LeafSpace | None, array: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Bounds of the array's own shape and type, which compare fastest. None if all is allowed."""
    least, most = low, high = _widest(array.dtype)
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
        if array.dtype.kind == "f":  # Simulators overshoot. A wrong unit is further off than that.
            with np.errstate(over="ignore", invalid="ignore"):
                width = np.nan_to_num(high.astype(float) - low, nan=np.inf, posinf=np.inf)
                low, high = np.fmax(low - width, least), np.fmin(high + width, most)
    elif space is not None:
        low, high = value_range(space)
    if array.dtype.kind != "f" and np.all(low == least) and np.all(high == most):
        return None
    return np.full_like(array, low), np.full_like(array, high)


def _widest(dtype: np.dtype) -> tuple[ArrayLike, ArrayLike]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-_LARGEST, _LARGEST)
