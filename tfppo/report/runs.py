"""Finds the runs under some paths, and reads each one's environment, settings and curve."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tfppo.config import Config, flagfile, stored
from tfppo.config.ranking import WITHIN_BUDGET
from tfppo.errors import UsageError
from tfppo.report import curves
from tfppo.report.options import require_metric
from tfppo.storage.files import listing, reading
from tfppo.storage.text import read_json, read_text

_MONITOR = re.compile(r"monitor(\W.*)?\.csv\Z", re.IGNORECASE)
_NUMBERED_MONITOR = re.compile(r"[\d.]*monitor\.csv", re.IGNORECASE)
#: Hidden files, Office's lock files, and the logs of evaluation episodes.
_SKIPPED = re.compile(r"\.|~\$|(copy of )?eval(uation)?([._-]*monitor.*)?\Z", re.IGNORECASE)
_LOG_DIRECTORIES = {"log", "logs", "monitor", "monitors", "train"}


@dataclass(eq=False)
class Run:
    """What a run left on the disk. `scoring.score` fills in `score`, and may replace `curve`."""

    path: Path
    env: str
    variant: str
    seed: int | None
    settings: dict[str, str] = field(default_factory=dict)
    #: `unknown` for a trainer that does not say.
    status: Literal["finished", "unfinished", "failed", "unknown"] = "unknown"
    #: Its progress file, and the header of that.
    progress: Path | None = None
    columns: list[str] = field(default_factory=list)
    curve: curves.Curve | None = None
    #: The mean return in its evaluation.json, and whether that or a column has a win rate.
    evaluation: float | None = None
    competitive: bool = False
    score: float = float("nan")

    @property
    def complete(self) -> bool:
        return self.status in ("finished", "unknown")

    def column(self, metric: str) -> curves.Curve | None:
        return curves.from_progress(self.progress, metric) if self.progress else None


def read_runs(
    paths: Iterable[Path], metric: str | None, failed: Iterable[Path], notes: list[str]
) -> list[Run]:
    """The runs under `paths` and the `failed` ones. Warnings are added to `notes`."""
    failed = {Path(os.path.abspath(path)) for path in failed}
    with reading("the runs"):
        found = _find(path for path in map(os.path.abspath, paths) if Path(path) not in failed)
        found |= {path: list(_logs_under(path, set())) for path in sorted(failed)}
        runs = [_read(path, files, metric, notes) for path, files in found.items()]
    for run in (run for run in runs if run.path in failed):
        run.status = "failed"
    if metric and not any(run.curve for run in runs):
        if not (columns := [name for run in runs for name in run.columns]):
            raise UsageError("`metric` needs a progress.csv with columns for steps and time.")
        _require_column(columns, metric)
    named = {run.path: run.env for run in runs if run.env}
    for run in (run for run in runs if not run.env):
        run.env = _guess_env(run.path.parent, named)
        if run.curve:
            notes.append(f"Runs in {run.path.parent.name}/ name no environment: took {run.env}.")
    return runs


def own_metric(runs: Sequence[Run], notes: list[str]) -> str | None:
    """The column that the runs' settings rank them by, with a leading - for the lowest."""
    metrics = {
        run.settings.get("best_metric") or WITHIN_BUDGET * (WITHIN_BUDGET in run.columns)
        for run in [run for run in runs if run.complete] or runs
    }
    if len(metrics) > 1:
        notes.append("The runs differ in `best_metric` or `constraints`, so returns rank them.")
    return metrics.pop() if len(metrics) == 1 else None


def require_logged(run: Path, metric: str) -> None:
    """Raises if the run has a progress.csv without that column."""
    if (path := run / "progress.csv").is_file() and (columns := curves.progress_columns(path)):
        _require_column(columns, metric)


def _require_column(columns: list[str], metric: str) -> None:
    if curves.SB3_COLUMNS.get(metric) not in columns:
        require_metric(metric, {name.removeprefix("'") for name in columns})


def _find(paths: Iterable[str]) -> dict[Path, list[Path]]:
    """Each run's directory and log files. A file that is reached twice counts once."""
    found: dict[Path, list[Path]] = {}
    seen = set()
    for path in map(Path, paths):
        if not path.exists():
            raise UsageError(f"{path} does not exist.")
        files = [path] if path.is_file() else list(_logs_under(path, set()))
        if not files:
            raise UsageError(f"{path} holds no runs: no *monitor.csv and no progress.csv.")
        for file in (file for file in files if file.resolve() not in seen):
            seen.add(file.resolve())
            stem = re.sub(r"\.(monitor|progress)$", "", file.stem, flags=re.IGNORECASE)
            run = file.parent.parent if file.parent.name in _LOG_DIRECTORIES else file.parent
            if file == path and _split_name(stem)[1] is not None:
                run = file.with_name(stem)
            found.setdefault(run, []).append(file)
    return found


def _logs_under(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Also yields the settings of a run that has begun, since it may have logged nothing."""
    if not directory.is_dir() or directory.resolve() in visited:
        return
    visited.add(directory.resolve())
    for path in (path for path in listing(directory) if not _SKIPPED.match(path.name)):
        if _MONITOR.search(path.name) or path.name.lower() == "progress.csv":
            if not path.is_file():
                raise UsageError(f"Cannot read {path}: it is a broken link, a pipe or a device.")
            yield path
        elif path.name in ("config.flags", "command.json") and _has_begun(directory):
            yield path
        else:
            yield from _logs_under(path, visited)


def _has_begun(run: Path) -> bool:
    """Whether a trainer or a grid has described a run there."""
    marks = {"metadata.json": "finished", "command.json": "flags"}
    return any(key in read_json(run / name) for name, key in marks.items())


def _read(path: Path, files: list[Path], metric: str | None, notes: list[str]) -> Run:
    settings = _settings(path / "config.flags")
    run, monitors = Run(path, "", *_split_name(path.name), settings), []
    for file in (file for file in files if file.name not in ("config.flags", "command.json")):
        if not _MONITOR.search(file.name) and (columns := curves.progress_columns(file)):
            run.progress, run.columns = run.progress or file, run.columns or columns
        elif file.name.lower() != "progress.csv":
            monitors.append(file)
    if numbered := [file for file in monitors if _NUMBERED_MONITOR.fullmatch(file.name)]:
        for copy in (file for file in monitors if file not in numbered):
            notes.append(f"{path.name}/{copy.name} is left out: no trainer names a file so.")
    episodes, env = curves.from_monitors(numbered or monitors, notes)
    run.env = env or settings.get("env", "")
    run.curve = run.column(metric) if metric else episodes or run.column("eprewmean")
    claims = [read_json(path / name).get("finished") for name in ("metadata.json", "command.json")]
    if run.curve and run.curve.diverged:
        run.status = "failed"
    elif False in claims or (settings and (path / "metadata.json").exists() and not claims[0]):
        run.status = "unfinished"
    elif True in claims:
        run.status = "finished"
    evaluation = read_json(path / "evaluation.json")
    value = evaluation.get("mean_return")
    if type(value) in (int, float) and abs(value or 0) <= curves.LARGEST_NUMBER:
        run.evaluation = value
    run.competitive = evaluation.get("win_rate") is not None or "eval_win_rate" in run.columns
    return run


def _split_name(name: str) -> tuple[str, int | None]:
    """The variant and seed in `<variant>-<seed>`. Any other name is a variant with no seed."""
    match = re.fullmatch(r"(.+)-([0-9]+)", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, None)


def _settings(path: Path) -> dict[str, str]:
    """A run's flags in tfppo's spelling. Those of another trainer stay as they are written."""
    text = read_text(path, 2**20) if path.is_file() else ""
    lines = re.findall(r"^(--([\w.-]+)=(.*?))(?:\s+#.*)?$", text, re.MULTILINE)
    foreign = {name: value for line, name, value in lines if not flagfile.entries(line)}
    own = flagfile.entries(text)
    with contextlib.suppress(UsageError, RecursionError):
        config = stored.completed(own) if stored.is_record(own) else Config().replace(**own)
        own = {x: value for x, value in config.as_text().items() if x in own or "preset" in own}
    return foreign | own


def _guess_env(folder: Path, named: Mapping[Path, str]) -> str:
    """The environment that the folder is named for, or else that of all the other runs in it."""
    for env in named.values():
        if re.sub(r"^\.|[^\w.-]", "_", env) == folder.name:
            return env
    neighbours = {env for path, env in named.items() if path.parent == folder}
    return neighbours.pop() if len(neighbours) == 1 else folder.name
