"""The recurrent state after any row of a sequence, from what the forward pass records per row.

For most cells the record is the state itself. The state of a cell with a `window` is its last
entries, so a row records only its own entry, whether that was kept, and whether an episode began.
"""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf


def record_size(state_size: int, window: int) -> int:
    return state_size // window + 2 if window else state_size


def to_record(entries: tf.Tensor, first: tf.Tensor, advance: tf.Tensor | None) -> tf.Tensor:
    """For the `entries` [time, lanes, size] of a cell with a window."""
    flags = tf.stack([tf.ones_like(first) if advance is None else advance, first], axis=-1)
    return tf.concat([entries, tf.cast(flags, tf.float32)], axis=-1)


@dataclasses.dataclass(frozen=True)
class StateHistory:
    """By part of the state: its window or 0, its `start` and its `records` [time, lanes, size]."""

    windows: Sequence[int]
    start: Sequence[tf.Tensor]
    records: Sequence[tf.Tensor]

    def __getitem__(self, parts: slice) -> "StateHistory":
        return StateHistory(self.windows[parts], self.start[parts], self.records[parts])

    def after(self, time: tf.Tensor, lane: tf.Tensor) -> list[tf.Tensor]:
        """The states after the rows at these times and lanes. Time −1 gives the start."""
        where = tf.stack([time + 1, lane], axis=-1)
        return [
            _window_after(window, start, records, where)
            if window
            else tf.gather_nd(tf.concat([start[None], records], axis=0), where)
            for window, start, records in zip(self.windows, self.start, self.records, strict=True)
        ]

    def last(self) -> list[tf.Tensor]:
        """Each lane's state after its last row."""
        if not any(self.windows):
            return [records[-1] for records in self.records]
        steps, lanes = self.records[0].shape[:2]
        return self.after(tf.fill([lanes], steps - 1), tf.range(lanes))


def _window_after(window: int, start: tf.Tensor, records: tf.Tensor, where: tf.Tensor) -> tf.Tensor:
    """Lines up each lane's entries, the start's and then those kept, and cuts windows from that."""
    lanes, flags = start.shape[0], tf.cast(tf.stop_gradient(records[..., -2:]), tf.int32)
    kept, first = tf.unstack(flags, axis=-1)
    earlier = tf.transpose(tf.reshape(start, (lanes, window, -1)), (1, 0, 2))
    entries = tf.concat([earlier, records[..., :-2]], axis=0)
    order = tf.argsort(1 - tf.pad(kept, [[window, 0], [0, 0]], constant_values=1), 0, stable=True)
    # How many entries have been kept, and how many episodes have begun, after each row.
    count, begun = (tf.pad(tf.cumsum(x), [[1, 0], [0, 0]]) for x in (kept, first))

    def pick(table: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(table, (-1, *table.shape[2:]))
        return tf.gather(flat, row * lanes + where[..., 1:])

    row = pick(order, tf.gather_nd(count, where)[..., None] + tf.range(window))
    same = pick(begun, tf.maximum(row - window + 1, 0)) == tf.gather_nd(begun, where)[..., None]
    states = tf.where(same[..., None], pick(entries, row), 0.0)
    return tf.reshape(states, (*where.shape[:-1], start.shape[1]))
