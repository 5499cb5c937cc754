"""Stores what a centralised critic reads once for all the agents of a game, and not in each row."""

import collections
import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfppo.errors import UsageError
from tfppo.resources import Layout
from tfppo.rollout import Rollout
from tfppo.rollouts.buffer import Buffer

#: The key that says which row of the table is a row's.
ENTRY = "shared_entry"


class SharingBuffer(Buffer):
    """Its rows read the keys of a smaller `table` as if they were their own."""

    def __init__(self, capacity: int, lanes: int, table: Buffer, device: str | None) -> None:
        super().__init__(capacity, lanes, device=device)
        self.table = table
        self.register(ENTRY, (), "int32")

    def __contains__(self, key: str) -> bool:
        return super().__contains__(key) or key in self.table

    def __iter__(self) -> Iterator[str]:
        return iter([*super().__iter__(), *self.table])

    def __getitem__(self, key: str) -> tf.Variable:
        """A shared key is spread over the rows, in a new tensor."""
        if key not in self.table:
            return super().__getitem__(key)
        values = self.take(tf.range(self.capacity * self.lanes), [key])[key]
        return tf.reshape(values, (self.capacity, self.lanes, *values.shape[1:]))

    @property
    def layout(self) -> Layout:
        return {**super().layout, **self.table.layout}

    @property
    def version(self) -> Hashable:
        return super().version, self.table.version

    def write(self, key: str, values: ArrayLike) -> None:
        if key in self.table:
            raise UsageError(f"All agents share {key!r}, so it cannot be written row by row.")
        super().write(key, values)

    def take(self, rows: tf.Tensor, keys: Iterable[str] | None = None) -> dict[str, tf.Tensor]:
        keys = list(self if keys is None else keys)
        taken = super().take(rows, [key for key in (ENTRY, *keys) if key not in self.table])
        taken |= self.table.take(taken[ENTRY], [key for key in keys if key in self.table])
        return {key: taken[key] for key in keys}

    def rollout(self) -> Rollout:
        rollout = super().rollout()
        shared = {k.partition("/")[2]: functools.partial(self.__getitem__, k) for k in self.table}
        return rollout.replace(observation=_OnDemand(rollout.observation | shared))

    def table_weights(self, weight: tf.Tensor) -> tf.Tensor:
        """For each row of the table, the summed `weight` of the rows that read it."""
        shape = self.table.capacity, self.table.lanes
        total = tf.math.unsorted_segment_sum(weight, self[ENTRY], shape[0] * shape[1])
        return tf.reshape(total, shape)


class Table:
    """Fills the table of a `SharingBuffer`. An entry's place depends only on its own lane's."""

    def __init__(self, buffer: SharingBuffer) -> None:
        self.store = buffer.table
        self.clear()

    def clear(self) -> None:
        self._counts = np.zeros(self.store.lanes, np.int64)

    def append(self, lanes: np.ndarray, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """Adds a row to each of `lanes` in turn, and returns their `ENTRY`."""
        order, time = np.argsort(lanes, kind="stable"), self._counts[lanes]
        time[order] += np.arange(len(lanes)) - np.searchsorted(lanes[order], lanes[order])
        self._counts += np.bincount(lanes, minlength=self.store.lanes)
        self.store.grow(int(self._counts.max()), 1.5)
        self.store.put(time, lanes, rows)
        return time * self.store.lanes + lanes


class _OnDemand(collections.UserDict[str, Any]):
    """Calls an entry that is a function whenever it is read."""

    def __getitem__(self, key: str) -> Any:
        return entry() if callable(entry := self.data[key]) else entry
