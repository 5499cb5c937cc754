"""Checkpoint files: finding, reading, writing and pruning them. docs/runs.md has the format."""

import re
import warnings
from pathlib import Path
from typing import Any

from tfppo.config import Config
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.storage import archive, files

FORMAT = 1
BEST = "best.ckpt"

State = dict[str, Any]


class _Damaged(UsageError):
    pass


def write(path: Path, state: State) -> None:
    if path.is_dir():
        raise UsageError(f"{path} is a directory. Name a file to save to.")
    with files.replacing(path) as file:
        archive.write(file, state | {"format": FORMAT})


def add(run: Path, state: State, keep: int) -> None:
    """Writes a run's next checkpoint, and only then removes those beyond the last `keep`."""
    write(run / "checkpoints" / f"{state['updates']:08d}.ckpt", state)
    with files.storing(run):
        for old in listed(run)[keep:]:
            old.unlink()


def tidy(run: Path, updates: int) -> None:
    """Clears the way for a run that goes on from `updates`. Any later checkpoint was unreadable."""
    for path in listed(run):
        if int(path.stem) > updates:
            path.replace(path.with_suffix(".damaged"))
    for path in run.glob("checkpoints/.*.partial"):
        path.unlink()


def listed(run: Path) -> list[Path]:
    """A run's numbered checkpoints, newest first."""
    folder = run if run.name == "checkpoints" else run / "checkpoints"
    found = [path for path in folder.glob("*.ckpt") if re.fullmatch(r"\d+", path.stem)]
    return sorted(found, key=lambda path: -int(path.stem))


def read(path: str | Path) -> State:
    """A checkpoint file, or the newest one of a run that is not damaged."""
    path = Path(path).expanduser()
    if not path.exists():
        raise UsageError(f"There is no run or checkpoint at {path}.")
    candidates = listed(path) if path.is_dir() else [path]
    if not candidates:
        raise UsageError(f"{path} holds no checkpoint. Give a run's directory or a saved agent.")
    for candidate in candidates[:-1]:
        try:
            return _read_file(candidate)
        except _Damaged as error:
            warnings.warn(f"{error} Falling back on the checkpoint before it.", stacklevel=2)
    try:
        return _read_file(candidates[-1])
    except _Damaged as error:
        last = " The run has no earlier one: restore it from a copy, or start a new run."
        raise UsageError(f"{error}{last if path.is_dir() else ''}") from None


def config_of(state: State) -> Config:
    return Config(**state["config"])


def specs_of(state: State) -> dict[str, Spec]:
    return {name: Spec.from_json(policy["spec"]) for name, policy in state["policies"].items()}


def _read_file(path: Path) -> State:
    try:
        with path.open("rb") as file:
            state = archive.read(file)
        version = int(state["format"])
    except MemoryError:
        raise
    except PermissionError:
        raise UsageError(f"Cannot read {path}: permission denied.") from None
    except Exception as error:  # Damage can surface as almost any error of zipfile, json or NumPy.
        raise _Damaged(f"{path} is damaged or is not a tfppo checkpoint ({error}).") from None
    if version > FORMAT:
        raise UsageError(f"{path} has format {version}, from a newer tfppo. Upgrade to open it.")
    return state
