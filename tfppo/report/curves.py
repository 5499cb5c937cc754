"""A run's learning curve, from the monitor or progress files of tfppo, baselines or SB3."""

import contextlib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfppo.errors import UsageError
from tfppo.logs.tables import LARGEST_LOG, Table, read_table
from tfppo.storage.text import read_text

WINDOW = 100  # Episodes in a score, as in baselines' eprewmean.
LARGEST_NUMBER = 1e100  # Its square, and so every statistic, is still finite.
_FIRST_EPISODES = 10  # Those that stand for the untrained policy.
_EVIDENCE = 20  # A mean of fewer episodes may reach a threshold by luck.
_CLOCKS = [
    ["misc/time_elapsed", "time/time_elapsed", "time_elapsed"],
    ["misc/total_timesteps", "time/total_timesteps", "total_timesteps"],
]
SB3_COLUMNS = {
    "eprewmean": "rollout/ep_rew_mean",
    "eplenmean": "rollout/ep_len_mean",
    "eval_eprewmean": "eval/mean_reward",
    "eval_eplenmean": "eval/mean_ep_length",
}


@dataclass(frozen=True, eq=False)
class Curve:
    """`values[i]` is the metric after `steps[i]` and `seconds[i]`, with straight lines between.

    The first `tentative` points rest on too few episodes to count as reaching a threshold.
    A curve has `diverged` if the last value logged, which it lacks, was not finite.
    """

    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray
    untrained: float
    tentative: int = 0
    diverged: bool = False

    def along(self, axis: str) -> np.ndarray:
        return self.steps if axis == "steps" else self.seconds

    def at(self, axis: str, x: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.interp(x, self.along(axis), self.values)

    def mean_height(self, axis: str, start: float, end: float) -> float:
        """The area under the curve between two points, divided by their distance."""
        x, (first, last) = self.along(axis), self.at(axis, [start, end])
        inside = (start < x) & (x < end)
        widths = np.diff([start, *x[inside], end]) / ((end - start) or 1)
        heights = np.concatenate([[first], self.values[inside], [last]])
        # Measured from the first height, so that equal flat curves tie exactly.
        return float(first + widths @ ((heights[:-1] + heights[1:]) / 2 - first))

    def first_reaching(self, axis: str, threshold: float, sign: int) -> float:
        """The first point at or above the threshold (below, for a `sign` of -1), or infinity."""
        reached = sign * self.values >= sign * threshold
        reached[: self.tentative] = False
        return float(self.along(axis)[reached.argmax()]) if reached.any() else math.inf


def shared_span(curves: Sequence[Curve], axis: str) -> tuple[float, float]:
    """From the latest start to the earliest end. If they do not overlap, just that end."""
    end = min(curve.along(axis)[-1] for curve in curves)
    return min(max(curve.along(axis)[0] for curve in curves), end), end


def from_monitors(paths: Sequence[Path], notes: list[str]) -> tuple[Curve | None, str]:
    """The mean return of the last 100 episodes as they ended, and the environment if named."""
    tables, starts, envs = {}, {}, set()
    for path in paths:
        preamble, tables[path] = _read_monitor(path)
        tables[path][:, 2] = _without_restarts(tables[path][:, 2])
        envs.add(_env_id(preamble))
        if start := re.search(r't_start"*:\s*(\d{1,20}(\.\d+)?)', preamble):
            starts[path] = float(start[1])
    env, *others = sorted(envs - {""}) or [""]
    if others:
        raise UsageError(f"{path.parent} has logs of {env} and {others[0]}. Keep each run apart.")
    if not (most := max(map(len, tables.values()), default=0)):
        return None, env
    for path in paths:
        if not len(tables[path]) and most >= _FIRST_EPISODES:
            notes.append(f"{path.parent.name}/{path.name} holds no episodes. Was it emptied?")
        if path in starts:
            tables[path][:, 2] += starts[path] - min(starts.values())
    episodes = np.concatenate(list(tables.values()))
    returns, lengths, seconds = episodes[episodes[:, 2].argsort(kind="stable")].T
    counts = np.minimum(np.arange(len(returns)) + 1, WINDOW)
    means = np.convolve(returns, np.ones(WINDOW))[: len(returns)] / counts
    untrained, tentative = returns[:_FIRST_EPISODES].mean(), min(_EVIDENCE, len(returns)) - 1
    return Curve(lengths.cumsum(), seconds.copy(), means, untrained, tentative), env


def from_progress(path: Path, metric: str) -> Curve | None:
    """A column as the trainer logged it. None if there is no such column, or no number in it."""
    same = next((pair for pair in SB3_COLUMNS.items() if metric.lower() in pair), ())
    wanted = [[metric, f"'{metric}", *same], *_CLOCKS]  # The apostrophe guards against formulas.
    if not (table := read_table(path, *wanted)):
        return None
    rows, column = _numbers(table, wanted), table.find(wanted[0])
    rows = rows[[bool(row[column].strip()) for row in table.rows[: len(rows)]]]
    rows = rows[rows[:, 2].argsort(kind="stable")]
    finite = np.isfinite(rows).all(1)
    if not finite.any():
        return None
    values, seconds, steps = rows[finite].T
    diverged = not np.isfinite(rows[-1, 0])
    return Curve(steps, _without_restarts(seconds), values, values[0], diverged=diverged)


def progress_columns(path: Path) -> list[str]:
    """The header of a progress file. Empty unless it has the steps and the time."""
    table = read_table(path, *_CLOCKS, with_rows=False)
    return table.columns if table else []


def _numbers(table: Table, wanted: Sequence[Sequence[str]]) -> np.ndarray:
    """[rows, wanted]. The last column is a clock, which exposes a line that is half written."""
    rows = np.column_stack([table.numbers(table.find(names)) for names in wanted])
    huge = (np.isfinite(rows) & (abs(rows) > LARGEST_NUMBER)).any(1)
    _refuse(table, huge, f"a number is beyond the limit of {LARGEST_NUMBER:g}")
    torn = table.ends_mid_line and len(rows) > 1 and not rows[-1, -1] >= rows[-2, -1]
    return rows[:-1] if torn else rows


def _read_monitor(path: Path) -> tuple[str, np.ndarray]:
    """The text above its header, and each episode's return, length and time."""
    text = read_text(path, LARGEST_LOG)
    # NumPy reads a file that is as its trainer left it several times faster.
    if plain := re.fullmatch(r"(#.*)\nr,l,t\n([-\d][-\d.,e\n]*\n)", text):
        with contextlib.suppress(ValueError):
            rows = np.loadtxt(plain[2].split(), delimiter=",", ndmin=2)
            if rows.shape[1] == 3 and not _broken(rows).any():
                return plain[1], rows
    if table := read_table(path, "r", "l", "t"):
        rows = _numbers(table, ["r", "l", "t"])
        problem = "an episode needs a finite return (r), a whole length (l) and a time (t)"
        _refuse(table, _broken(rows), problem)
        return table.preamble, rows
    if text.strip().count("\n") >= 2:  # Otherwise the header is still being written.
        raise UsageError(f"{path} has no header with a monitor file's columns: r, l and t.")
    return "", np.zeros((0, 3))


def _broken(episodes: np.ndarray) -> np.ndarray:
    lengths = episodes[:, 1]
    return ~(abs(episodes) <= LARGEST_NUMBER).all(1) | (lengths != abs(lengths.round()))


def _refuse(table: Table, rows: np.ndarray, problem: str) -> None:
    if rows.any():
        raise UsageError(f"{table.path}, line {table.lines[rows.argmax()]}: {problem}.")


def _env_id(preamble: str) -> str:
    try:
        env = str(json.loads(preamble.removeprefix("#"))["env_id"] or "")
    except (KeyError, RecursionError, TypeError, ValueError):  # A spreadsheet split it into cells.
        match = re.search(r'env_id"*:\s*"*([^"},;\t]+)', preamble)
        env = match[1] if match else ""
    return "" if env in ("None", "null") else env


def _without_restarts(seconds: np.ndarray) -> np.ndarray:
    """Times that run on where a second session, appending to the file, restarted the clock."""
    before, after = seconds[:-1], seconds[1:]
    if np.count_nonzero(after < before) > max(1, len(seconds) / 10):
        return seconds  # Not restarts: the rows were sorted by another column.
    return seconds + np.append(0, np.where(after < before / 2, before, 0).cumsum())
