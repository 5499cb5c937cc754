"""The logs of a run, in baselines' formats. They only grow, and can be cut back to a checkpoint."""

import contextlib
import csv
import io
import json
import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfppo.config import Config
from tfppo.envs.time_step import Episode
from tfppo.storage import files

_PROGRESS = "progress.csv"
_CHIEFS = (_PROGRESS, "progress.json", "log.txt", "tb/events.out.tfevents.*")


class Logs:
    """One worker's files. Every worker has monitor files; the chief, rank 0, has the rest too."""

    def __init__(self, path: Path, config: Config, label: str, rank: int) -> None:
        self.path, self.config, self.label, self.rank = path, config, label, rank
        self._has_headers = False
        self._columns: list[str] | None = None
        self._events: tf.io.TFRecordWriter | None = None

    def marks(self) -> dict[str, int]:
        """How far each file goes, once all of it is on the disk.

        That is in bytes, but in lines for progress.csv, which is rewritten when a column is added.
        """
        marks = {}
        with files.storing(self.path):
            for path in self._paths(f"{self.rank}.*.monitor.csv"):
                files.sync(path)
                name = path.relative_to(self.path).as_posix()
                marks[name] = len(_lines(path)) if name == _PROGRESS else path.stat().st_size
        return marks

    def rewind(self, marks: Mapping[str, int], workers: int) -> None:
        """Drops what was logged after `marks`. The chief does so for ranks beyond `workers` too."""
        for path in self._paths("*.*.monitor.csv"):
            name, owner = path.relative_to(self.path).as_posix(), path.name.partition(".")[0]
            if owner.isdigit() and int(owner) != self.rank and (self.rank or int(owner) < workers):
                continue
            size = marks.get(name, 0)
            if name == _PROGRESS:
                size = sum(map(len, _lines(path)[:size]))
            elif not name.startswith("tb/"):  # On a new host, the file is not the one measured.
                size = path.read_bytes().rfind(b"\n", 0, size) + 1
            if not size:
                path.unlink()
            elif path.stat().st_size > size:
                os.truncate(path, size)

    def write_episodes(
        self, episodes: Sequence[Episode], started: float, span: tuple[float, float]
    ) -> None:
        """Episodes are not timed one by one: they keep their order, spread over the `span`."""
        rows: dict[int, list[list[Any]]] = {}
        times = np.linspace(*span, len(episodes) + 1)[1:].round(6).tolist()
        for episode, t in zip(episodes, times, strict=True):
            extra = [episode.info.get(key, "") for key in self.config.info_keys]
            row = [round(episode.reward, 6), episode.length, t, *extra]
            rows.setdefault(episode.env, []).append(row)
        for env in rows if self._has_headers else range(self.config.num_env):
            path, head = self.path / f"{self.rank}.{env}.monitor.csv", b""
            if not self._has_headers and not (path.exists() and path.stat().st_size):
                about = json.dumps({"t_start": started, "env_id": self.label})
                columns = ["r", "l", "t", *map(_text, self.config.info_keys)]
                head = f"# {about}\n".encode() + _csv([columns])
            files.append(path, head + _csv(rows.get(env, [])))
        self._has_headers = True

    def write_progress(self, statistics: Mapping[str, float]) -> None:
        formats = self.config.log_format
        if "csv" in formats:
            self._write_csv({_text(key): value for key, value in statistics.items()})
        if "json" in formats:
            plain = {k: v if math.isfinite(v) else None for k, v in statistics.items()}
            files.append(self.path / "progress.json", f"{json.dumps(plain)}\n".encode())
        if "log" in formats:
            files.append(self.path / "log.txt", f"{table(statistics)}\n".encode())
        if "stdout" in formats:
            tqdm.write(table(statistics))
        if "tensorboard" in formats:
            self._write_event(statistics)

    def close(self) -> None:
        if self._events is not None:
            with contextlib.suppress(tf.errors.OpError):  # Every event has been flushed.
                self._events.close()
            self._events = None

    def _paths(self, monitors: str) -> list[Path]:
        patterns = (monitors, *(_CHIEFS if self.rank == 0 else ()))
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def _write_csv(self, statistics: Mapping[str, float]) -> None:
        path = self.path / _PROGRESS
        if self._columns is None or statistics.keys() - self._columns:
            text = path.read_text(encoding="utf-8") if path.exists() else ""
            columns, *rows = list(csv.reader(io.StringIO(text))) or [[]]
            added = sorted(statistics.keys() - columns)
            self._columns = columns + added
            with files.replacing(path) as file:
                file.write(_csv([self._columns, *(row + [""] * len(added) for row in rows)]))
        files.append(path, _csv([[statistics.get(column, "") for column in self._columns]]))

    def _write_event(self, statistics: Mapping[str, float]) -> None:
        event = tf.compat.v1.Event(
            wall_time=time.time(), step=int(statistics["misc/total_timesteps"])
        )
        for tag, value in statistics.items():
            if math.isfinite(value):
                event.summary.value.add(tag=tag, simple_value=value)
        with files.storing(self.path / "tb"):
            try:
                if self._events is None:
                    (self.path / "tb").mkdir(exist_ok=True)
                    name = f"events.out.tfevents.{time.time():.6f}.tfppo"
                    self._events = tf.io.TFRecordWriter(str(self.path / "tb" / name))
                    first = tf.compat.v1.Event(wall_time=time.time(), file_version="brain.Event:2")
                    self._events.write(first.SerializeToString())
                self._events.write(event.SerializeToString())
                self._events.flush()
            except tf.errors.OpError as error:
                raise OSError(error.message) from None


def table(statistics: Mapping[str, float]) -> str:
    width = max(map(len, statistics))
    lines = [f"| {key:<{width}} | {value:<9.3g} |" for key, value in sorted(statistics.items())]
    rule = "-" * len(lines[0])
    return "\n".join([rule, *lines, rule])


def _lines(path: Path) -> list[bytes]:
    return path.read_bytes().splitlines(keepends=True)


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _text(name: str) -> str:
    """A user's name as a column heading: on one line, and not a spreadsheet's formula."""
    name = " ".join(name.splitlines())
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t")) else name
