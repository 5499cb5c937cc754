"""Finds, reads, writes and prunes checkpoint files."""

import contextlib
import re
import warnings
import zipfile
from pathlib import Path

from tfppo.checkpoint.state import FORMAT, TrainState
from tfppo.errors import UsageError, brief
from tfppo.storage import archive, files

BEST = "best.ckpt"


class _Damaged(UsageError):
    pass


def require_destination(path: Path) -> None:
    """Only an earlier checkpoint may be replaced."""
    files.require_writable(path, _is_checkpoint, "Name another file to save to.")


def write(path: Path, state: TrainState) -> None:
    with files.replacing(path) as file:
        archive.write(file, state.to_data())


def add(run: Path, state: TrainState, keep: int, keep_every: int = 0) -> None:
    """Writes a run's next checkpoint, and only then removes those beyond the last `keep`.

    Those of every `keep_every`-th update stay too.
    """
    write(run / "checkpoints" / f"{state.updates:08d}.ckpt", state)
    with files.storing(run):
        for old in listed(run)[keep:]:
            written_here = old.name == f"{int(old.stem):08d}.ckpt" and not old.is_symlink()
            if written_here and not (keep_every and int(old.stem) % keep_every == 0):
                old.unlink()


def tidy(run: Path, updates: int) -> None:
    """Clears the way for a run that goes on from `updates`. Any later checkpoint was unreadable."""
    for path in listed(run):
        if int(path.stem) > updates:
            path.replace(path.with_suffix(".damaged"))
    files.remove_partials(run / "checkpoints")


def listed(run: Path) -> list[Path]:
    """A run's numbered checkpoints, newest first."""
    folder = (
        run
        if run.name == "checkpoints" and not (run / "checkpoints").is_dir()
        else run / "checkpoints"
    )
    found = [path for path in folder.glob("*.ckpt") if re.fullmatch(r"[0-9]+", path.stem)]
    return sorted(found, key=lambda path: -int(path.stem))


def read(path: str | Path) -> TrainState:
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


def _read_file(path: Path) -> TrainState:
    try:
        if not path.is_file():
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            data = archive.read(file)
        if int(data["format"]) <= FORMAT:
            return TrainState.from_data(data)
    except UsageError as error:
        raise UsageError(f"Cannot open {path}: {error}") from None
    except PermissionError:
        raise UsageError(f"Cannot read {path}: permission denied.") from None
    except Exception as error:  # Damage can surface as almost any error of zipfile, json or NumPy.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise _Damaged(
            f"{path} is damaged or is not a tfppo checkpoint ({brief(cause)})."
        ) from None
    raise UsageError(f"{path} has format {data['format']}, from a newer tfppo. Upgrade to open it.")


def _is_checkpoint(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as members:
        *arrays, last = members.namelist() or [""]
        return last == "data.json" and arrays[:1] == ["0.npy"]
    return False
