"""Writes a run's log files in baselines' formats, and cuts them back when the run resumes."""

import collections
import contextlib
import io
import json
import math
import os
import re
import time
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfppo.envs.episodes import Episode, info_columns
from tfppo.errors import UsageError
from tfppo.logs.tables import LARGEST_LOG, Table, heading, read_table, to_csv
from tfppo.storage import files
from tfppo.storage.text import read_text

PROGRESS = "progress.csv"
#: The chief's files by format.
FILES = {"csv": PROGRESS, "json": "progress.json", "log": "log.txt"}
MONITOR = re.compile(r"(?P<rank>[0-9]+)\.[0-9]+\.monitor\.csv")
_EPISODE = ("r", "l", "t")
_UPDATES, _EVENT_FILES = "misc/nupdates", "events.out.tfevents.*.tfppo"

#: How far each file goes, by name: in `rows` for text, which people save again, or else in `bytes`.
Marks = dict[str, dict[str, int]]


class LogWriter:
    """One worker's files. Every worker has monitor files; the chief, rank 0, has the rest too.

    `about` is the first line of a monitor file. What a full disk refuses is kept, and written
    with the next rows or marks.
    """

    def __init__(
        self,
        path: Path,
        formats: Collection[str],
        info_keys: Sequence[str],
        about: Mapping[str, object],
        rank: int,
        copies: int,
    ) -> None:
        self.path, self._formats, self._rank, self._copies = path, formats, rank, copies
        self._info = list(info_columns(info_keys))
        headings = [f"info/{key}" if key in _EPISODE else heading(key) for key in self._info]
        self._monitor_columns = [*_EPISODE, *headings]
        self._preamble = f"# {json.dumps(about)}\n".encode()
        self._rows: collections.Counter[str] = collections.Counter()
        self._unwritten: dict[str, bytes] = collections.defaultdict(bytes)
        #: The rows and columns of progress.csv, and its size when it was last written.
        self._progress: list[Mapping[str, float]] = []
        self._columns: list[str] = []
        self._size = 0
        self._events = f"tb/events.out.tfevents.{time.time():.6f}.tfppo"
        self._has_events = False

    def write_episodes(self, episodes: Sequence[Episode], span: tuple[float, float]) -> None:
        """Episodes are not timed one by one: they keep their order, spread over the `span`."""
        rows: dict[int, list[list[object]]] = {}
        times = np.linspace(*span, len(episodes) + 1)[1:].round(6).tolist()
        for episode, t in zip(episodes, times, strict=True):
            extra = [episode.info.get(key, "") for key in self._info]
            rows.setdefault(episode.env, []).append(
                [round(episode.reward, 6), episode.length, t, *extra]
            )
        has_headers = f"{self._rank}.{self._copies - 1}.monitor.csv" in self._rows
        for env in rows if has_headers else range(self._copies):
            name = f"{self._rank}.{env}.monitor.csv"
            if name not in self._rows:
                self._unwritten[name] = self._preamble + to_csv([self._monitor_columns])
            self._unwritten[name] += to_csv(rows.get(env, []))
            self._rows[name] += len(rows.get(env, []))
        self._flush()

    def write_progress(self, statistics: Mapping[str, float]) -> None:
        if "csv" in self._formats:
            self._progress.append(statistics)
        if "json" in self._formats:
            plain = {k: v if math.isfinite(v) else None for k, v in statistics.items()}
            self._add_lines(FILES["json"], json.dumps(plain))
        if "log" in self._formats:
            self._add_lines(FILES["log"], table(statistics))
        if "tensorboard" in self._formats:
            self._unwritten[self._events] += _event_records(statistics, not self._has_events)
            self._has_events = True
        self._flush()

    def marks(self) -> Marks:
        """How far each file goes, once all of it is on the disk."""
        self._flush()
        events = [] if self._rank else files.listing(self.path / "tb", _EVENT_FILES)
        with files.storing(self.path):
            for path in (*(self.path / name for name in self._rows), *events):
                with contextlib.suppress(FileNotFoundError):
                    files.sync(path)
            sizes = {f"tb/{path.name}": path.stat().st_size for path in events}
        return {"rows": dict(self._rows), "bytes": sizes}

    def rewind(
        self,
        marks: Marks,
        elapsed: float,
        formats: Collection[str],
        workers: int,
        history: Sequence[Mapping[str, float]],
    ) -> None:
        """Drops what was logged in the `formats` after the `marks`, which were made at `elapsed`.

        The chief does so for ranks beyond `workers` too, and writes progress.csv again from the
        `history`. A file that was saved again in another style gets ours back.
        """
        rows, sizes = marks.get("rows", {}), marks.get("bytes", {})
        for path in self.path.iterdir():
            rank = int(found["rank"]) if (found := MONITOR.fullmatch(path.name)) else -1
            if not (rank == self._rank or (self._rank == 0 and rank >= workers)):
                continue
            if path.name in rows or path.name in sizes:
                self._rewind_monitor(path, rows.get(path.name), elapsed)
            else:
                path.unlink()  # It was begun after the marks.
        if self._rank:
            return
        self._progress = list(history)
        for form, name in FILES.items():
            path, was_ours = self.path / name, form in formats or name in rows
            if name == PROGRESS and history and (was_ours or form in self._formats):
                self._rewrite_csv()
            elif was_ours and path.exists():
                self._rewind_lines(path, rows.get(name), sizes.get(name, 0))
        for path in files.listing(self.path / "tb", _EVENT_FILES):
            if not (size := sizes.get(f"tb/{path.name}")):
                path.unlink()
            elif path.stat().st_size > size:
                os.truncate(path, size)

    def _add_lines(self, name: str, text: str) -> None:
        self._unwritten[name] += f"{text}\n".encode(errors="backslashreplace")
        self._rows[name] += text.count("\n") + 1

    def _flush(self) -> None:
        for name in list(self._unwritten):
            if name == self._events:
                with files.storing(self.path / name):
                    (self.path / name).parent.mkdir(exist_ok=True)
            files.append(self.path / name, self._unwritten[name])
            del self._unwritten[name]
        if "csv" in self._formats and (new := self._progress[self._rows[PROGRESS] :]):
            with files.storing(self.path / PROGRESS):
                self._extend_csv(list(map(_with_headings, new)))

    def _extend_csv(self, rows: Sequence[Mapping[str, object]]) -> None:
        path = self.path / PROGRESS
        is_as_written = path.exists() and path.stat().st_size == self._size
        if not is_as_written or any(row.keys() - self._columns for row in rows):
            self._rewrite_csv()
            return
        data = to_csv([row.get(column, "") for column in self._columns] for row in rows)
        files.append(path, data)
        self._size += len(data)
        self._rows[PROGRESS] += len(rows)

    def _rewrite_csv(self) -> None:
        """Writes every row, with any columns that somebody has added to the file."""
        path, rows = self.path / PROGRESS, list(map(_with_headings, self._progress))
        columns = list(dict.fromkeys(column for row in rows for column in sorted(row)))
        if found := _read_own_table(path, _UPDATES):
            # A spreadsheet may show a count as 1,024 or 1.024,00.
            counts = (re.sub(r"[.,]0{1,2}$|\D", "", x[found.find(_UPDATES)]) for x in found.rows)
            added = dict(zip(counts, found.cells_besides(columns), strict=True))
            for row in rows:
                row |= added.get(str(row[_UPDATES]), {})
        columns, data = _as_csv(columns, rows)
        _replace(path, data)
        self._columns, self._size, self._rows[PROGRESS] = columns, len(data), len(rows)

    def _rewind_monitor(self, path: Path, count: int | None, elapsed: float) -> None:
        """Keeps the first `count` episodes or, without a count, those up to `elapsed`."""
        found = _read_own_table(path, *_EPISODE)
        if found is None:
            path.unlink()
            return
        times = found.numbers(found.find("t"))
        if count is None:
            count = int(np.count_nonzero(times <= elapsed + 1e-5))
        if found.ends_mid_line and len(times) > count:
            times = times[:-1]
        if len(times) < count:
            warnings.warn(f"{path} has {len(times)} of the {count} rows logged.", stacklevel=2)
        ours, added = self._monitor_columns, found.cells_besides(self._monitor_columns)
        plain = {name: found.plain(found.find(name)) for name in ours if found.find(name) >= 0}
        order = np.argsort(times, kind="stable")[:count].tolist()
        episodes = [{name: plain[name][i] for name in plain} | added[i] for i in order]
        _replace(path, self._preamble + _as_csv(ours, episodes)[1])
        self._rows[path.name] = len(episodes)

    def _rewind_lines(self, path: Path, count: int | None, size: int) -> None:
        """Keeps `count` lines that are not blank or, without a count, those in `size` bytes."""
        text = read_text(path, LARGEST_LOG)
        count = text.encode()[:size].count(b"\n") if count is None else count
        lines = [f"{line}\n" for line in text.split("\n") if line.strip()][:count]
        _replace(path, "".join(lines).encode())
        self._rows[path.name] = len(lines)


def read_history(run: Path, updates: int) -> list[dict[str, float]]:
    """The rows of a run's progress.csv up to that many updates, if it has the file."""
    found = _read_own_table(run / PROGRESS, _UPDATES) if run.is_dir() else None
    if found is None:
        return []
    rows: list[dict[str, float]] = [{} for _ in found.rows]
    for index, name in enumerate(found.columns):
        for row, cell in zip(rows, found.plain(index), strict=True):
            with contextlib.suppress(ValueError):
                row[name] = int(cell) if cell.isdecimal() else float(cell)
    return [row for row in rows if row.get(_UPDATES, math.inf) <= updates]


def table(statistics: Mapping[str, float]) -> str:
    width = max(map(len, statistics))
    lines = [f"| {key:<{width}} | {value:<9.3g} |" for key, value in sorted(statistics.items())]
    rule = "-" * len(lines[0])
    return "\n".join([rule, *lines, rule])


def _read_own_table(path: Path, *columns: str) -> Table | None:
    """None if the file is missing or empty."""
    if not (path.exists() and path.stat().st_size):
        return None
    found = read_table(path, *columns)
    if found is None:
        raise UsageError(f"{path} has lost its header. Restore the file, or move it away.")
    return found


def _with_headings(row: Mapping[str, float]) -> dict[str, object]:
    return {heading(key): value for key, value in row.items()}


def _as_csv(first: Sequence[str], rows: Sequence[Mapping[str, object]]) -> tuple[list[str], bytes]:
    """The columns, beginning with the `first`, and the whole table as CSV."""
    columns = list(dict.fromkeys([*first, *(name for row in rows for name in row)]))
    return columns, to_csv([columns, *([row.get(name, "") for name in columns] for row in rows)])


def _event_records(statistics: Mapping[str, float], is_first: bool) -> bytes:
    """For TensorBoard. It is imported only now, since a run's directory is checked without it."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    event = Event(wall_time=time.time(), step=int(statistics["misc/total_timesteps"]))
    for tag, value in statistics.items():
        if math.isfinite(value):
            event.summary.value.add(tag=tag, simple_value=value)
    records = io.BytesIO()
    for each in [Event(wall_time=time.time(), file_version="brain.Event:2")] * is_first + [event]:
        RecordWriter(records).write(each.SerializeToString())
    return records.getvalue()


def _replace(path: Path, data: bytes) -> None:
    if not path.exists() or path.read_bytes() != data:
        with files.replacing(path) as file:
            file.write(data)
