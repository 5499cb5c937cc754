"""The log files of a run, in baselines' formats. They only grow, and can be cut back to a mark."""

import collections
import contextlib
import itertools
import json
import math
import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfppo.envs.episodes import Episode, info_columns
from tfppo.errors import UsageError
from tfppo.logs.tables import LARGEST_LOG, Table, heading, read_table, to_csv
from tfppo.logs.tensorboard import EVENT_FILES, EventWriter
from tfppo.storage import files
from tfppo.storage.text import read_text

PROGRESS = "progress.csv"
#: The chief's files by format.
FILES = {"csv": PROGRESS, "json": "progress.json", "log": "log.txt"}
MONITOR = re.compile(r"(?P<rank>[0-9]+)\.[0-9]+\.monitor\.csv")
_UPDATES = "misc/nupdates"

#: How far each file goes, by name: in `rows` for text, which people save again, or else in `bytes`.
Marks = dict[str, dict[str, int]]


class LogWriter:
    """One worker's files. Every worker has monitor files; the chief, rank 0, has the rest too.

    `about` is the first line of a monitor file.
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
        self._info, self._preamble = list(info_columns(info_keys)), f"# {json.dumps(about)}\n"
        self._rows: collections.Counter[str] = collections.Counter()
        self._columns: list[str] = []
        self._events = EventWriter(path)

    def write_episodes(self, episodes: Sequence[Episode], span: tuple[float, float]) -> None:
        """Episodes are not timed one by one: they keep their order, spread over the `span`."""
        rows: dict[int, list[list[object]]] = {}
        times = np.linspace(*span, len(episodes) + 1)[1:].round(6).tolist()
        for episode, t in zip(episodes, times, strict=True):
            extra = [episode.info.get(key, "") for key in self._info]
            rows.setdefault(episode.env, []).append(
                [round(episode.reward, 6), episode.length, t, *extra]
            )
        has_headers = self._monitor(self._copies - 1) in self._rows
        for env in rows if has_headers else range(self._copies):
            name, head = self._monitor(env), b""
            if name not in self._rows:
                head = self._preamble.encode() + to_csv(
                    [["r", "l", "t", *map(heading, self._info)]]
                )
            files.append(self.path / name, head + to_csv(rows.get(env, [])))
            self._rows[name] += len(rows.get(env, []))

    def write_progress(self, statistics: Mapping[str, float]) -> None:
        if "csv" in self._formats:
            self._write_csv({heading(key): value for key, value in statistics.items()})
        if "json" in self._formats:
            plain = {k: v if math.isfinite(v) else None for k, v in statistics.items()}
            self._write_lines(FILES["json"], json.dumps(plain))
        if "log" in self._formats:
            self._write_lines(FILES["log"], table(statistics))
        if "tensorboard" in self._formats:
            self._events.write(statistics)

    def marks(self) -> Marks:
        """How far each file goes, once all of it is on the disk."""
        events = [] if self._rank else list(self.path.glob(EVENT_FILES))
        with files.storing(self.path):
            for path in (*(self.path / name for name in self._rows), *events):
                with contextlib.suppress(FileNotFoundError):
                    files.sync(path)
            sizes = {f"tb/{path.name}": path.stat().st_size for path in events}
        return {"rows": dict(self._rows), "bytes": sizes}

    def rewind(self, marks: Marks, elapsed: float, formats: Collection[str], workers: int) -> None:
        """Drops what was logged in the `formats` after the `marks`, which were made at `elapsed`.

        The chief does so for ranks beyond `workers` too. A file that was saved again in another
        style gets ours back.
        """
        rows, sizes = marks.get("rows", {}), marks.get("bytes", {})
        for path in self._monitors(workers):
            self._rewind_table(
                path, "l", rows.get(path.name), elapsed if path.name in sizes else None
            )
        if self._rank:
            return
        for name in {FILES[each] for each in formats if each in FILES} | (
            rows.keys() & FILES.values()
        ):
            if not (path := self.path / name).exists():
                continue
            if name == PROGRESS:
                self._rewind_table(path, _UPDATES, rows.get(name), None)
            else:
                self._rewind_lines(path, rows.get(name), sizes.get(name, 0))
        for path in self.path.glob(EVENT_FILES):
            if not (size := sizes.get(f"tb/{path.name}")):
                path.unlink()
            elif path.stat().st_size > size:
                os.truncate(path, size)

    def close(self) -> None:
        self._events.close()

    def _monitor(self, env: int) -> str:
        return f"{self._rank}.{env}.monitor.csv"

    def _monitors(self, workers: int) -> Iterator[Path]:
        for path in self.path.iterdir():
            rank = int(found["rank"]) if (found := MONITOR.fullmatch(path.name)) else -1
            if rank == self._rank or (self._rank == 0 and rank >= workers):
                yield path

    def _write_lines(self, name: str, text: str) -> None:
        files.append(self.path / name, f"{text}\n".encode(errors="backslashreplace"))
        self._rows[name] += text.count("\n") + 1

    def _write_csv(self, statistics: Mapping[str, float]) -> None:
        path = self.path / PROGRESS
        if added := sorted(statistics.keys() - self._columns):
            earlier = read_table(path, _UPDATES) if self._columns and path.exists() else None
            rows = [row + [""] * len(added) for row in earlier.rows] if earlier else []
            self._columns += added
            with files.replacing(path) as file:
                file.write(to_csv([self._columns, *rows]))
        files.append(path, to_csv([[statistics.get(column, "") for column in self._columns]]))
        self._rows[PROGRESS] += 1

    def _rewind_table(
        self, path: Path, column: str, count: int | None, until: float | None
    ) -> None:
        """Keeps `count` rows or, where format 1 did not count them, the episodes `until` a time."""
        if count is None and until is None:
            path.unlink()  # It was begun after the marks.
            return
        found = read_table(path, column)
        if found is None:
            if path.stat().st_size:
                raise UsageError(f"{path} has lost its header. Restore the file, or move it away.")
            path.unlink()
            return
        if count is None:
            count = _count_until(found, until or 0)
        if len(found.rows) < count:
            warnings.warn(f"{path} has {len(found.rows)} of the {count} rows logged.", stacklevel=2)
        preamble = b"" if path.name == PROGRESS else self._preamble.encode()
        _replace(path, preamble + to_csv([found.columns, *found.rows[:count]]))
        self._rows[path.name] = min(count, len(found.rows))
        if path.name == PROGRESS:
            self._columns = found.columns

    def _rewind_lines(self, path: Path, count: int | None, size: int) -> None:
        text = read_text(path, LARGEST_LOG)
        count = text.encode()[:size].count(b"\n") if count is None else count
        lines = text.removesuffix("\n").split("\n")[:count] if text else []
        _replace(path, "".join(f"{line}\n" for line in lines).encode())
        self._rows[path.name] = len(lines)


def read_history(run: Path, updates: int) -> list[dict[str, float]]:
    """The rows of a run's progress.csv up to that many updates, if it has the file."""
    found = read_table(run / PROGRESS, _UPDATES) if (run / PROGRESS).is_file() else None
    rows = [_numbers(found.columns, row) for row in found.rows] if found else []
    return [row for row in rows if row.get(_UPDATES, math.inf) <= updates]


def table(statistics: Mapping[str, float]) -> str:
    width = max(map(len, statistics))
    lines = [f"| {key:<{width}} | {value:<9.3g} |" for key, value in sorted(statistics.items())]
    rule = "-" * len(lines[0])
    return "\n".join([rule, *lines, rule])


def _numbers(columns: list[str], row: list[str]) -> dict[str, float]:
    numbers = {}
    for column, cell in zip(columns, row, strict=False):
        with contextlib.suppress(ValueError):
            numbers[column] = float(cell)
    return numbers


def _count_until(monitor: Table, seconds: float) -> int:
    times = (_numbers(monitor.columns, row).get("t", math.inf) for row in monitor.rows)
    return sum(1 for _ in itertools.takewhile(lambda t: t <= seconds + 1e-5, times))


def _replace(path: Path, data: bytes) -> None:
    if path.read_bytes() != data:
        with files.replacing(path) as file:
            file.write(data)
