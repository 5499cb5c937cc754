"""Finds, reads, writes and prunes checkpoint files."""

import contextlib
import re
import warnings
import zipfile
from pathlib import Path

from tfppo.checkpoint.state import TrainState
from tfppo.errors import UsageError, brief
from tfppo.resources import require_memory
from tfppo.storage import archive, files
from tfppo.storage.migrate import FORMAT

BEST = "best.ckpt"
_NO_EARLIER = "The run has no earlier one: restore it from a copy, or start a new run."


class DamagedError(UsageError):
    """A file was read without an error, and is no checkpoint."""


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
    """Clears the way for a run that goes on from `updates`. Any later checkpoint is damaged."""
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
    found = [path for path in files.listing(folder, "*.ckpt") if re.fullmatch(r"[0-9]+", path.stem)]
    return sorted(found, key=lambda path: -int(path.stem))


def read(path: str | Path) -> TrainState:
    """A checkpoint file, or the newest one of a run."""
    path = Path(path).expanduser()
    with files.reading(path):
        if not path.exists():
            raise UsageError(f"There is no run or checkpoint at {path}.")
        if not path.is_dir():
            return _read_file(path)
    if not (found := listed(path)):
        raise UsageError(f"{path} holds no checkpoint. Give a run's directory or a saved agent.")
    try:
        return _read_file(found[0])
    except DamagedError as error:
        fix = f"Resume the run, or name {found[1]}." if found[1:] else _NO_EARLIER
        raise UsageError(f"{error} {fix}") from None


def read_to_resume(run: Path) -> TrainState:
    """The newest checkpoint that is not damaged. Training makes the later ones again."""
    *newer, oldest = listed(run)
    for path in newer:
        try:
            return _read_file(path)
        except DamagedError as error:
            warnings.warn(f"{error} Resuming from the checkpoint before it.", stacklevel=2)
    try:
        return _read_file(oldest)
    except DamagedError as error:
        raise UsageError(f"{error} {_NO_EARLIER}") from None


def _read_file(path: Path) -> TrainState:
    """The bytes are read first, since zipfile reports a read error as a bad archive."""
    with files.reading(path):
        if not path.is_file():
            raise DamagedError(f"{path} is not a tfppo checkpoint: it is not a regular file.")
        require_memory(str(path), path.stat().st_size, "its size", "Open it on a larger machine.")
        content = path.read_bytes()
        try:
            data = archive.from_bytes(content)
            if 1 <= data["format"] <= FORMAT:
                return TrainState.from_data(data)
        except UsageError as error:
            raise UsageError(f"Cannot open {path}: {error}") from None
        except (MemoryError, OSError):
            raise
        except Exception as error:  # Damage shows as almost any error of zipfile, json or NumPy.
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            problem = f"{path} is damaged or is not a tfppo checkpoint ({brief(cause)})."
            raise DamagedError(problem) from None
    raise UsageError(f"{path} has format {data['format']}, from a newer tfppo. Upgrade to open it.")


def _is_checkpoint(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as members:
        *arrays, last = members.namelist() or [""]
        return last == "data.json" and arrays[:1] == ["0.npy"]
    return False
