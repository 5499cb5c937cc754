"""The actions of the episodes in progress, by which they can be played again."""

from collections.abc import Iterable, Sequence

import numpy as np

#: Episodes whose actions take more bytes than this, over all copies, are not kept.
_LIMIT = 16 * 2**20


class ActionLog:
    """Keeps what the `arrays` held at each step of each of `count` copies' episodes."""

    def __init__(self, arrays: Iterable[np.ndarray], count: int) -> None:
        rows = [array.reshape(count, -1).view("u1") for array in arrays]
        self._rows, self._count = rows, count
        self._logs = [(bytearray(), row.data) for array in rows for row in array]

    def add(self, stepped: np.ndarray | None) -> None:
        logs = self._logs
        if stepped is not None:
            logs = [logs[i] for i in np.flatnonzero(np.tile(stepped, len(self._rows)))]
        for log, row in logs:
            log += row

    def clear(self, copy: int) -> None:
        for log, _ in self._logs[copy :: self._count]:
            log.clear()

    def table(self, lengths: np.ndarray, copies: Sequence[int]) -> np.ndarray | None:
        """A row of bytes per step, with the episodes ending together. None if any is not kept."""
        steps, parts = int(lengths[copies].max()), [np.zeros((int(lengths[copies].max()), 0), "u1")]
        for copy in np.flatnonzero(lengths * sum(rows.size for rows in self._rows) > _LIMIT):
            self.clear(int(copy))
        for i, rows in enumerate(self._rows):
            size, logs = rows.shape[1], [self._logs[i * self._count + copy][0] for copy in copies]
            if sum(map(len, logs)) != size * lengths[copies].sum():
                return None
            padded = np.frombuffer(b"".join(log.rjust(steps * size, b"\0") for log in logs), "u1")
            parts += list(padded.reshape(len(logs), steps, size))
        return np.hstack(parts).ravel()

    def write_back(self, table: np.ndarray, step: int) -> None:
        """Puts one row of a table into the arrays."""
        start = step * sum(rows.size for rows in self._rows)
        for rows in self._rows:
            rows.flat[:] = table[start : start + rows.size]
            start += rows.size
