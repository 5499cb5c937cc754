"""Finds the runs under some paths, and works out each one's environment, variant and score."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tfppo.compare import copies, curves, flags, grouping, layout, record
from tfppo.compare.logs import Curve, metrics_in, monitor_env, read_monitors, read_progress
from tfppo.compare.options import ALL_SETTINGS, Options
from tfppo.compare.tables import LARGEST_NUMBER
from tfppo.compare.terminal import printable
from tfppo.errors import UsageError, brief, did_you_mean

_LOG_DIRECTORIES = {"log", "logs", "monitor", "monitors", "train"}
_NO_EPISODE = "it has logged no episode (under r,l,t or eprewmean or rollout/ep_rew_mean)."


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    path: Path
    env: str
    variant: str
    seed: int | None
    curve: Curve
    score: float
    settings: dict[str, str]
    unfinished: bool


def read_runs(
    paths: Iterable[Path],
    score: str = "training",
    *,
    metric: str | None = None,
    axis: str = "steps",
    group_by: Sequence[str] = (),
) -> tuple[list[Run], list[str]]:
    """The runs that have a score, and warnings about those left out or guessed at.

    The arguments are those of `Options`, with `steps` or `seconds` as the `axis`.
    """
    Options(score, metric)  # Refuses what cannot work.
    found = _find(paths)
    notes: list[str] = []
    logged = _read_metric(found, metric) if metric else _read_returns(found, notes)
    settings = {path: flags.of_run(path) for path in logged}
    envs = {path: curve.env or settings[path].get("env") for path, curve in logged.items()}
    why = f"it has logged no {metric} in a {layout.PROGRESS}." if metric else _NO_EPISODE
    notes += [f"{path} is left out: {why}" for path in found.keys() - logged]

    runs = []
    for path, curve in logged.items():
        value = _evaluation_score(path) if score == "evaluation" else curve.returns[-1]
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
    if group_by:
        runs = _regrouped(runs, group_by)
    else:
        notes += _advice_on_grouping(runs)
    _refuse_duplicates(runs, by_settings=bool(group_by))
    if score == "auc":
        runs = _scored_by_area(runs, axis)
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


def _read_returns(found: Mapping[Path, list[Path]], notes: list[str]) -> dict[Path, Curve]:
    return {path: curve for path, files in found.items() if (curve := _read_curve(files, notes))}


def _read_metric(found: Mapping[Path, list[Path]], metric: str) -> dict[Path, Curve]:
    """Each run's column of its progress file. Raises if no run has a value there."""
    logged, tables = {}, []
    for path, files in found.items():
        monitors = [file for file in files if copies.is_monitor(file.name)]
        own = [file for file in files if file not in monitors]
        tables += own
        if curve := next(filter(None, (read_progress(file, metric) for file in own)), None):
            env = next(filter(None, map(monitor_env, monitors)), None)
            logged[path] = dataclasses.replace(curve, env=env)
    if logged:
        return logged
    known = sorted({name for file in tables for name in metrics_in(file)})
    if not known:
        problem = f"no run has a {layout.PROGRESS} with columns for the steps and the time."
    elif metric.lower() in map(str.lower, known):
        problem = "no run has logged a number in that column yet."
    else:
        unprefixed = [name for name in known if name.lower().endswith(f"/{metric.lower()}")]
        hint = f" Did you mean {unprefixed[0]}?" if unprefixed else did_you_mean(metric, known)
        hint = hint or f" They have {brief(', '.join(known), 800)}."
        problem = f"no run's {layout.PROGRESS} has that column.{hint}"
    raise UsageError(printable(f"--metric={brief(metric)}: {problem}"))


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


def _scored_by_area(runs: Sequence[Run], axis: str) -> list[Run]:
    """All runs of an environment are measured over the same span."""
    spans = {
        env: curves.shared_span([run.curve for run in runs if run.env == env], axis)
        for env in {run.env for run in runs}
    }
    return [
        dataclasses.replace(run, score=curves.area(run.curve, axis, spans[run.env])) for run in runs
    ]


def _regrouped(runs: Sequence[Run], group_by: Sequence[str]) -> list[Run]:
    """With the variant and the seed from their settings. Runs that have none keep their names."""
    settings, envs = {run.path: run.settings for run in runs}, {run.path: run.env for run in runs}
    names = grouping.variant_names(settings, envs, group_by)

    def renamed(run: Run) -> Run:
        recorded = run.settings.get("seed", "")
        seed = int(recorded) if re.fullmatch("[0-9]{1,100}", recorded) else None
        return dataclasses.replace(run, variant=printable(names[run.path]), seed=seed)

    return [renamed(run) if run.path in names else run for run in runs]


def _advice_on_grouping(runs: Sequence[Run]) -> list[str]:
    """Says so if runs whose names give no seed are seeds of one experiment."""
    unnamed = [run for run in runs if run.seed is None and "seed" in run.settings]
    if len({(run.env, grouping.essential(run.settings)) for run in unnamed}) == len(unnamed):
        return []
    return [
        "Some runs differ only in their seed, but are not named <variant>-<seed>. To pool them, "
        f"add --group_by={ALL_SETTINGS}."
    ]


def _refuse_duplicates(runs: Iterable[Run], by_settings: bool) -> None:
    """Copies of a run would pass for more seeds, and two experiments for one variant."""
    first: dict[tuple[object, ...], Run] = {}
    for run in runs:
        identity: tuple[object, ...] = run.env, run.variant, run.seed
        fix = "Leave one out, or rename it to another <variant>-<seed>."
        if by_settings and run.settings:
            identity += (run.path if run.seed is None else grouping.essential(run.settings),)
            fix = "Leave one out."
        other = first.setdefault(identity, run)
        if other is not run:
            raise UsageError(
                f"{other.path} and {run.path} are the same variant and seed of {run.env}. {fix}"
            )
