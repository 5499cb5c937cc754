"""A run directory: whose it is, what it continues, and what it says about itself."""

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import sys
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO

from tfppo import resources
from tfppo.checkpoint import store
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config, flagfile, stored
from tfppo.errors import UsageError
from tfppo.logs.writer import FILES, MONITOR
from tfppo.storage import files
from tfppo.storage.text import read_text

_PACKAGES = ("tfppo", "tensorflow", "keras", "numpy", "gymnasium", "pettingzoo", "mujoco", "ale-py")
_RESULTS = ("progress.*", "log.txt", "*monitor.csv", "checkpoints/*.ckpt", "export/*", "tb/*")
_FLAGS, _METADATA, _LOCK = "config.flags", "metadata.json", ".lock"
_FOLDERS = ("checkpoints", "export", "tb", "videos")
_ELSEWHERE = "Move it away, or choose another --log_path."


class RunDirectory:
    """As one worker sees it. Nothing in it changes before `claim`."""

    def __init__(self, path: str | Path, rank: int = 0) -> None:
        self.path, self.rank = Path(path).absolute(), rank
        self._lock: IO[bytes] | None = None
        #: The mark that the last writer left in the lock file.
        self._writer = b""
        #: The log formats that the run had before this launch, and the files that it has marked.
        self.earlier_formats: Collection[str] = ()
        self._marked: Collection[str] = ()
        #: What trackers know the run by. Resuming keeps it, and a repeat gets its own.
        self.run_id = uuid.uuid4().hex
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise UsageError(f"--log_path={path} is a file. Name a directory.")

    def earlier_run(self, config: Config) -> tuple[Config | None, TrainState | None]:
        """The settings of the run that `config` continues and its checkpoint, where they exist."""
        files.require_writable(self.path / _LOCK, _is_mark, _ELSEWHERE)
        with contextlib.ExitStack() as stack:
            if (self.path / _LOCK).exists():
                self._writer = stack.enter_context(self._locked()).read()
            if not config.resume:
                self.require_unused()
                return None, None
            if re.fullmatch("[0-9a-f]{32}", earlier_id := str(self._metadata().get("run_id"))):
                self.run_id = earlier_id
            if store.listed(self.path):
                state = store.read(self.path)
                self.earlier_formats = state.config.log_format
                self._marked = [
                    name for unit in state.logs.get("marks", {}).values() for name in unit
                ]
                return state.config, state
            flags, used = self.path / _FLAGS, self._is_used()
            if used and not (flags.is_file() and self._has_our_flags()):
                raise UsageError(
                    f"{self.path} holds a run that is not tfppo's. Choose another --log_path."
                )
            if used and self._had_checkpoints():
                raise UsageError(
                    f"{self.path} has lost its numbered checkpoints, and starting it again would "
                    "replace its results. Restore one, or start a run in another --log_path, from "
                    "any best.ckpt with --load_path."
                )
            # Settings that never got as far as an update bind nobody who brings new ones.
            if not (flags.is_file() and (used or not config.env)):
                return None, None
            saved = flagfile.read(flags)
            self.earlier_formats = saved.log_format
            return saved, None

    def require_writable(self, formats: Collection[str]) -> None:
        """Refuses the directory if any file that the run would write is not the run's own."""
        logs = {FILES[name]: name in self.earlier_formats for name in formats if name in FILES}
        ours = {name: known or name in self._marked for name, known in logs.items()}
        ours |= {_METADATA: bool(self._metadata()), _FLAGS: self._has_our_flags()}
        monitors = (path.name for path in self.path.glob("*.monitor.csv"))
        ours |= dict.fromkeys(filter(MONITOR.fullmatch, monitors), True)
        for name, is_ours in ours.items():
            files.require_writable(self.path / name, lambda _, own=is_ours: own, _ELSEWHERE)  # type: ignore[misc]
        for folder in (self.path / name for name in _FOLDERS):
            if os.path.lexists(folder) and not folder.is_dir():
                raise UsageError(f"{folder} is not a directory. {_ELSEWHERE}")
        store.require_destination(self.path / "checkpoints" / store.BEST)

    def reserves(self, path: Path) -> bool:
        """Whether the run itself writes to `path`."""
        path, own = path.resolve(), self.path.resolve()
        names = (_FLAGS, _METADATA, _LOCK, *_FOLDERS, *FILES.values())
        is_named = path.name in names or bool(MONITOR.fullmatch(path.name))
        return path == own or path in own.parents or (path.parent == own and is_named)

    def require_unused(self) -> None:
        if self._is_used():
            raise UsageError(
                f"{self.path} already holds a run. Choose another --log_path, or continue that run "
                "with --resume."
            )

    def claim(self) -> None:
        """Takes the directory until `release`, or until the process ends, however it does."""
        lock = self._locked()
        if lock.read() != self._writer:
            lock.close()
            raise UsageError(
                f"Another process or agent has written to {self.path} since this one was made. "
                "Make a new agent with resume=True, or choose another --log_path."
            )
        self._lock, self._writer = lock, uuid.uuid4().hex.encode()
        with files.storing(self.path):
            lock.seek(0)
            lock.write(self._writer)

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def exports(self) -> int:
        """How many whole SavedModels it holds."""
        folders = (path.parent for path in self.path.glob("export/**/saved_model.pb"))
        return sum(folder.name.isdecimal() for folder in folders)

    def describe(
        self, config: Config, hardware: Mapping[str, object], finished: bool, checkpointed: bool
    ) -> None:
        """Writes config.flags and metadata.json."""
        versions: dict[str, str] = {"python": platform.python_version()}
        for package in _PACKAGES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[package] = importlib.metadata.version(package)
        metadata = {
            "run_id": self.run_id,
            "command": sys.argv,
            "versions": versions,
            "hardware": {"platform": platform.platform(), "cores": resources.cores(), **hardware},
            "checkpointed": checkpointed,
            "finished": finished,
        }
        files.write_text(self.path / _METADATA, json.dumps(metadata, indent=2) + "\n")
        files.write_text(self.path / _FLAGS, flagfile.render(stored.recorded(config)))

    def _metadata(self) -> dict[str, object]:
        """Empty unless tfppo wrote it."""
        with contextlib.suppress(ValueError, RecursionError):
            if (self.path / _METADATA).is_file():
                found = json.loads(read_text(self.path / _METADATA, 2**20))
                if isinstance(found, dict) and {"command", "versions", "finished"} <= found.keys():
                    return found
        return {}

    def _has_our_flags(self) -> bool:
        """Our own is written after metadata.json, and lists every setting."""
        path = self.path / _FLAGS
        is_run = bool(self._metadata() or store.listed(self.path)) and path.is_file()
        return is_run and stored.is_record(flagfile.entries(read_text(path, 2**20)))

    def _had_checkpoints(self) -> bool:
        """A run of format 1 does not say, but its best checkpoint or an export shows it."""
        metadata, best = self._metadata(), self.path / "checkpoints" / store.BEST
        signs = (
            metadata.get("finished")
            or self.exports()
            or metadata.get("checkpointed", best.exists())
        )
        return bool(signs)

    def _is_used(self) -> bool:
        patterns = (f"{self.rank}.*.monitor.csv",) if self.rank else _RESULTS
        return any(next(self.path.glob(pattern), None) for pattern in patterns)

    def _locked(self) -> IO[bytes]:
        """The lock file. Closing it frees the lock."""
        with files.storing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        lock = os.fdopen(descriptor, "r+b", buffering=0)
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            lock.close()
            raise UsageError(
                f"Another process or agent is writing to {self.path}, which is locked while it "
                "runs. Wait for it, or choose another --log_path."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.
        return lock


def _is_mark(path: Path) -> bool:
    return path.stat().st_size == len(uuid.uuid4().hex)
