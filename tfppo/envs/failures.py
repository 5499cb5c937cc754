"""Which failures of its copies a run goes past, and the files that reproduce them."""

import contextlib
import shlex
import tempfile
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from tfppo.config import Config
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.errors import EnvError, UsageError
from tfppo.storage import archive, files


class Failure(NamedTuple):
    """One copy's."""

    copy: int
    seed: int
    #: What went wrong and when, and what `tfppo-eval --replay` needs.
    message: str
    record: dict[str, Any]


class Failures:
    """A run may replace `env_restarts` copies, and any whose episode has failed before.

    So a run that stopped resumes exactly if the failure was chance, and otherwise goes past it.
    """

    def __init__(self) -> None:
        #: The seeds of the episodes whose copies were replaced, and of all that have ever failed.
        self.replaced: list[int] = []
        self.known: set[int] = set()
        self._temporary: str | None = None

    def admit(self, failures: list[Failure], config: Config, cause: BaseException | None) -> None:
        """Records failures that came together. Then warns of them, or raises."""
        if not (config.log_path or self._temporary):
            self._temporary = tempfile.mkdtemp(prefix="tfppo-")
        folder = Path(config.log_path or self._temporary or "", "failures")
        lines, are_known = [failures[0].message], True
        for copy, seed, _, record in failures:
            path = folder / f"{seed}.zip"
            are_known &= seed in self.known or path.exists()
            self.known.add(seed)
            with contextlib.suppress(OSError), files.replacing(path) as file:
                archive.write(file, record)
            command = f"tfppo-eval --replay={shlex.quote(str(path))}"
            command += " --env=MODULE:FACTORY" * (record["settings"]["env"] == PYTHON_OBJECT)
            seeded = f"the seed {seed}" if config.reseed_episodes else "no seed of its own"
            lines.append(f"Environment {copy}'s episode has {seeded}. To reproduce it: {command}")
        if not are_known and len(self.replaced) + len(failures) > config.env_restarts:
            verb = "raise" if config.env_restarts else "set"
            fix = f"Resuming goes past it. To replace copies as they fail, {verb} `env_restarts`."
            raise EnvError("\n".join([*lines, fix])) from cause
        self.replaced += [failure.seed for failure in failures]
        warnings.warn("\n".join([*lines, "A new copy takes its place."]), stacklevel=4)


def read_record(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, KeyError, zipfile.BadZipFile):
        record = archive.from_bytes(path.read_bytes())
        if isinstance(record, dict) and {"settings", "key", "actions"} <= record.keys():
            return record
    raise UsageError(f"{path} is not the record of a failed episode, or cannot be read.")
