"""Writes statistics as TensorBoard's events."""

import contextlib
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tfppo.storage import files

if TYPE_CHECKING:
    import tensorflow as tf

EVENT_FILES = "events.out.tfevents.*.tfppo"


class EventWriter:
    """Each `learn` gets a file of its own under the `run`, from its first statistics on."""

    def __init__(self, run: Path) -> None:
        self._folder = run / "tb"
        self._records: tf.io.TFRecordWriter | None = None
        self._unwritten: list[Mapping[str, float]] = []

    def add(self, statistics: Mapping[str, float]) -> None:
        self._unwritten.append(statistics)

    def flush(self) -> None:
        """Writes what was added. After a failure, which may tear a record, a new file begins."""
        while self._unwritten:
            import tensorflow as tf  # A run's directory is checked before TensorFlow is imported.

            step = int(self._unwritten[0]["misc/total_timesteps"])
            event = tf.compat.v1.Event(wall_time=time.time(), step=step)
            for tag, value in self._unwritten[0].items():
                if math.isfinite(value):
                    event.summary.value.add(tag=tag, simple_value=value)
            with files.storing(self._folder):
                try:
                    self._records = self._records or self._begin()
                    self._records.write(event.SerializeToString())
                    self._records.flush()
                except tf.errors.OpError as error:
                    self.close()
                    raise OSError(error.message) from None
            del self._unwritten[0]

    def close(self) -> None:
        if self._records is not None:
            with contextlib.suppress(Exception):  # Every event has been flushed.
                self._records.close()
            self._records = None

    def _begin(self) -> "tf.io.TFRecordWriter":
        import tensorflow as tf

        self._folder.mkdir(exist_ok=True)
        path = self._folder / f"events.out.tfevents.{time.time():.6f}.tfppo"
        records = tf.io.TFRecordWriter(bytes(path))
        first = tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2")
        records.write(first.SerializeToString())
        return records
