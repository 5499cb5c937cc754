"""Finds the runs under some paths, and works out each one's environment, variant and score."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tfppo.compare import copies, flags, layout, record
from tfppo.compare.logs import Curve, read_monitors, read_progress
from tfppo.compare.tables import LARGEST_NUMBER
from tfppo.compare.terminal import printable
from tfppo.errors import UsageError

_LOG_DIRECTORIES = {"log", "logs", "monitor", "monitors", "train"}
_NO_EPISODE = "it has logged no episode (under r,l,t or eprewmean or rollout/ep_rew_mean)."


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    env: str
    variant: str
    seed: int | None
    curve: Curve
    score: float
    settings: dict[str, str]
    unfinished: bool


def read_runs(paths: Iterable[Path], score: str = "training") -> tuple[list[Run], list[str]]:
    """The runs that have a score, and warnings about those left out or guessed at."""
    if score not in ("training", "evaluation"):
        raise UsageError(f"The score is training or evaluation, not {score!r}.")
    found = _find(paths)
    notes: list[str] = []
    curves = {path: curve for path, files in found.items() if (curve := _read_curve(files, notes))}
    settings = {path: flags.of_run(path) for path in curves}
    envs = {path: curve.env or settings[path].get("env") for path, curve in curves.items()}
    notes += [f"{path} is left out: {_NO_EPISODE}" for path in found.keys() - curves]

    runs = []
    for path, curve in curves.items():
        value = curve.returns[-1] if score == "training" else _evaluation_score(path)
        if not math.isfinite(value):
            notes.append(
                f"{path} is left out: it has no final {layout.EVALUATION} with a mean_return."
            )
            continue
        env = envs[path] or _guess_env(path, envs)
        if not envs[path]:
            notes.append(f"Runs in {path.parent} name no environment, and are listed under {env}.")
        variant, seed = layout.split_name(path.name)
        unfinished = layout.is_unfinished(path)
        env, variant = printable(env), printable(variant)
        runs.append(Run(path, env, variant, seed, curve, float(value), settings[path], unfinished))

    notes = sorted(set(notes))
    if not runs:
        raise UsageError("\n".join(["No run has a score yet.", *notes[:5]]))
    _refuse_duplicates(runs)
    return sorted(runs, key=lambda run: (run.env, run.variant, run.seed or 0)), notes


def _find(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """Each run's directory and log files. A file that is reached twice counts once."""
    found: dict[Path, list[Path]] = {}
    seen = set()
    for path in (Path(os.path.abspath(path)) for path in paths):
        if not os.path.exists(path):
            raise UsageError(f"{path} does not exist.")
        files = [path] if path.is_file() else list(_logs_under(path))
        if not files:
            raise UsageError(f"{path} holds no runs: no *monitor.csv and no {layout.PROGRESS}.")
        for file in files:
            if not file.is_file():
                raise UsageError(f"Cannot read {file}: it is a broken link, a pipe or a device.")
            if file.resolve() not in seen:
                seen.add(file.resolve())
                found.setdefault(_run_of(file, named=file == path), []).append(file)
    return found


def _logs_under(root: Path) -> Iterator[Path]:
    visited = set()
    for directory, children, names in os.walk(root, followlinks=True):
        if os.path.realpath(directory) in visited:
            children.clear()
            continue
        visited.add(os.path.realpath(directory))
        children[:] = sorted(name for name in children if _is_wanted(name))
        for name in sorted(filter(_is_wanted, names)):
            if copies.is_monitor(name) or name.lower() == layout.PROGRESS:
                yield Path(directory, name)


def _is_wanted(name: str) -> bool:
    """False for hidden files, Office's lock files, and the logs of evaluation episodes."""
    stem = name.lower().removeprefix("copy of ")
    if copies.is_monitor(name):
        stem = stem.rpartition("monitor")[0]
    stem = stem.rstrip("._-")
    return not name.startswith((".", "~$")) and stem not in ("eval", "evaluation")


def _run_of(file: Path, named: bool) -> Path:
    """The path that names a file's run: its directory, unless given as `<variant>-<seed>.csv`."""
    stem = re.sub(r"\.(monitor|progress)$", "", file.stem, flags=re.IGNORECASE)
    if named and layout.split_name(stem)[1] is not None:
        return file.with_name(stem)
    return file.parent.parent if file.parent.name in _LOG_DIRECTORIES else file.parent


def _read_curve(files: list[Path], notes: list[str]) -> Curve | None:
    """From the monitor files, which hold every episode, or failing that from a progress file."""
    monitors = [file for file in files if copies.is_monitor(file.name)]
    curve = read_monitors(monitors, notes)
    for file in files:
        if curve is None and file not in monitors:
            curve = read_progress(file)
        if curve is None and file not in monitors and file.name.lower() != layout.PROGRESS:
            curve = read_monitors([file], notes)
    return curve


def _evaluation_score(path: Path) -> float:
    if (request := record.read(path)) and not request.finished:
        return math.nan  # The run has been trained on since its evaluation.
    value = layout.read_json(path / layout.EVALUATION).get("mean_return")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return math.nan
    return value if abs(value) <= LARGEST_NUMBER else math.nan


def _guess_env(path: Path, envs: dict[Path, str | None]) -> str:
    """The known environment that the parent directory is named for, else the neighbours' only
    one, else the parent's name."""
    for env in envs.values():
        if env and layout.safe_name(env) == path.parent.name:
            return env
    neighbours = {env for other, env in envs.items() if env and other.parent == path.parent}
    return neighbours.pop() if len(neighbours) == 1 else path.parent.name


def _refuse_duplicates(runs: Iterable[Run]) -> None:
    """Copies of a run would pass for more seeds, and two experiments for one variant."""
    first: dict[tuple[str, str, int | None], Run] = {}
    for run in runs:
        other = first.setdefault((run.env, run.variant, run.seed), run)
        if other is not run:
            raise UsageError(
                f"{other.path} and {run.path} are the same variant and seed of {run.env}. "
                "Leave one out, or rename it to another <variant>-<seed>."
            )
