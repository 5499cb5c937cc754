"""A run's learning curve, from the monitor or progress files of tfppo, baselines or SB3."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfppo.compare import copies
from tfppo.compare.layout import read_text
from tfppo.compare.tables import Table, column_names, read_table
from tfppo.errors import UsageError

WINDOW = 100  # Episodes in a score, as in baselines' eprewmean.
_FIRST_EPISODES = 10  # Those that stand for the untrained policy.
_EVIDENCE = 20  # A mean of fewer episodes may reach a threshold by luck.
_MANY_EPISODES = 10  # Once one environment has played these, each should have played one.
_LINES_ABOUT_A_MONITOR = 20

_MONITOR = {"r": ["r"], "l": ["l"], "t": ["t"]}
#: Columns of progress.csv under tfppo's and baselines' name, and under SB3's.
_SAME_COLUMNS = [
    ("eprewmean", "rollout/ep_rew_mean"),
    ("eplenmean", "rollout/ep_len_mean"),
    ("eval_eprewmean", "eval/mean_reward"),
    ("eval_eplenmean", "eval/mean_ep_length"),
]
_CLOCKS = {
    "steps": ["misc/total_timesteps", "time/total_timesteps", "total_timesteps"],
    "seconds": ["misc/time_elapsed", "time/time_elapsed", "time_elapsed"],
}


@dataclass(frozen=True, eq=False)
class Curve:
    """`returns[i]` is the mean of the last 100 episodes after `steps[i]` and `seconds[i]`.

    For another metric, it is the value logged there. The first `tentative` points rest on too few
    episodes to count as reaching a threshold.
    """

    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray
    untrained: float
    env: str | None = None
    tentative: int = 0

    def along(self, axis: str) -> np.ndarray:
        """`steps` or `seconds`."""
        return self.steps if axis == "steps" else self.seconds


def read_monitors(paths: Sequence[Path], notes: list[str]) -> Curve | None:
    """Merges one run's monitor files in the order in which episodes ended. None if none has.

    Adds a line to `notes` for each file that is a copy or seems to have been emptied.
    """
    originals = copies.by_name(paths)
    read = {path: _read_monitor(path) for path in paths if path not in originals}
    tables = {path: table for path, table in read.items() if table and not table.rows.empty}
    many = any(len(table.rows) >= _MANY_EPISODES for table in tables.values())
    for path in read.keys() - tables:
        if many or read[path] is None:
            notes.append(
                f"{path} holds no episodes. If it was emptied, the run's score lacks them."
            )
    originals |= copies.by_content(tables)
    for path, original in originals.items():
        notes.append(f"{path} is left out: it seems to be a copy of {original.name}.")
        tables.pop(path, None)
    if not tables:
        return None
    envs = sorted({env for table in tables.values() if (env := _env_id(table.preamble))})
    if len(envs) > 1:
        raise UsageError(
            f"{paths[0].parent} has logs of {' and '.join(envs)}. Give each run its own directory."
        )
    starts = pd.Series([_t_start(table.preamble) for table in tables.values()], dtype=float)
    delays = (starts - starts.min()).fillna(0)
    episodes = pd.concat(
        table.rows.assign(t=_without_restarts(table.rows["t"].to_numpy()) + delay)
        for table, delay in zip(tables.values(), delays, strict=True)
    ).sort_values("t", kind="stable")
    returns = episodes["r"].rolling(WINDOW, min_periods=1).mean().to_numpy(copy=True)
    returns[-1] = episodes["r"].iloc[-WINDOW:].mean()  # No rounding drift, so that ties stay ties.
    return Curve(
        steps=episodes["l"].to_numpy().cumsum(),
        seconds=episodes["t"].to_numpy(copy=True),
        returns=returns,
        untrained=episodes["r"].iloc[:_FIRST_EPISODES].mean(),
        env=envs[0] if envs else None,
        tentative=min(_EVIDENCE, len(returns)) - 1,
    )


def read_progress(path: Path, metric: str = "eprewmean") -> Curve | None:
    """The curve that the trainer itself logged. None if it has logged no value of the metric."""
    others = next((names for names in _SAME_COLUMNS if metric.lower() in names), ())
    names = [metric, f"'{metric}", *others]  # A name that looks like a formula is logged with a '.
    table = read_table(path, {"returns": names, **_CLOCKS}, clock="steps")
    if table is None:
        return None
    rows = table.rows[np.isfinite(table.rows).all(axis="columns")]
    rows = rows.sort_values("steps", kind="stable")
    if rows.empty:
        return None
    steps, seconds, returns = rows[["steps", "seconds", "returns"]].to_numpy().T
    return Curve(steps, _without_restarts(seconds), returns, untrained=returns[0])


def metrics_in(path: Path) -> list[str]:
    """The columns of a progress file. Empty unless it has steps and times to plot them against."""
    return column_names(path, _CLOCKS)


def monitor_env(path: Path) -> str | None:
    """The environment that a monitor file names above its header."""
    lines = read_text(path).split("\n", _LINES_ABOUT_A_MONITOR)[:_LINES_ABOUT_A_MONITOR]
    return next((_env_id(line) for line in lines if "env_id" in line), None)


def _read_monitor(path: Path) -> Table | None:
    table = read_table(path, _MONITOR, clock="t")
    if table is None:
        if read_text(path).strip().count("\n") < 2:  # Its header is still being written.
            return None
        raise UsageError(f"{path} has no header with a monitor file's columns: r, l and t.")
    broken = ~np.isfinite(table.rows).all(axis="columns") | (table.rows["l"] % 1 != 0)
    broken |= table.rows["l"] < 0
    if broken.any():
        raise UsageError(
            f"{path}, line {broken.idxmax()}: an episode needs a finite return (r), a whole "
            "length (l) and a time (t). Correct or remove that line."
        )
    return table


def _without_restarts(seconds: np.ndarray) -> np.ndarray:
    """Times that run on where a second session, appending to the file, restarted the clock."""
    before, after = seconds[:-1], seconds[1:]
    if np.count_nonzero(after < before) > max(1, len(seconds) / 10):
        return seconds  # Not restarts: the rows were sorted by another column.
    return seconds + np.append(0, np.where(after < before / 2, before, 0).cumsum())


# A spreadsheet splits the first line's JSON at its commas, and adds quotes and empty cells.
# So its two fields are matched, not parsed.


def _t_start(preamble: str) -> float | None:
    match = re.search(r't_start"*:\s*(\d{1,20}(\.\d+)?)', preamble)
    return float(match[1]) if match else None


def _env_id(preamble: str) -> str | None:
    try:
        env = str(json.loads(preamble.removeprefix("#"))["env_id"] or "")
    except (KeyError, RecursionError, TypeError, ValueError):
        match = re.search(r'env_id"*:\s*"*([^"},;\t]+)', preamble)
        env = match[1] if match else ""
    return None if env in ("", "None", "null") else env
