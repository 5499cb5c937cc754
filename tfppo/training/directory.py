"""A run directory: whose it is, what it continues, and what it says about itself."""

import contextlib
import importlib.metadata
import json
import os
import platform
import sys
import uuid
from pathlib import Path
from typing import IO, Any

from tfppo.checkpoint import store as checkpoints
from tfppo.config import Config, flagfile, presets
from tfppo.errors import UsageError
from tfppo.storage import files

_PACKAGES = ("tfppo", "tensorflow", "keras", "numpy", "gymnasium", "pettingzoo", "mujoco", "ale-py")
_RESULTS = ("progress.*", "log.txt", "*monitor.csv", "checkpoints/*.ckpt", "export/*", "tb/*")


class RunDirectory:
    """As one worker sees it. Nothing in it changes before `claim`."""

    def __init__(self, path: str | Path, rank: int = 0) -> None:
        self.path, self.rank = Path(path).absolute(), rank
        self._lock: IO[bytes] | None = None
        #: The mark that the last writer left in the lock file.
        self._writer = b""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"--log_path={path} is a file. Name a directory.")

    def history(self, config: Config) -> tuple[Config | None, checkpoints.State | None]:
        """The settings of the run that `config` continues and its checkpoint, where they exist."""
        with contextlib.ExitStack() as stack:
            if (self.path / ".lock").exists():
                self._writer = stack.enter_context(self._locked()).read()
            if not config.resume:
                self.require_unused()
                return None, None
            if checkpoints.listed(self.path):
                state = checkpoints.read(self.path)
                return checkpoints.config_of(state), state
            flags, used = self.path / "config.flags", self._is_used()
            if used and not flags.exists():
                raise UsageError(
                    f"{self.path} holds a run that is not tfppo's. Choose another --log_path."
                )
            # Settings that never got as far as an update bind nobody who brings new ones.
            binding = flags.exists() and (used or not config.env)
            return flagfile.read(flags) if binding else None, None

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

    def describe(self, config: Config, devices: list[str], workers: int, finished: bool) -> None:
        """Writes config.flags and metadata.json."""
        versions: dict[str, Any] = {"python": platform.python_version()}
        for package in _PACKAGES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[package] = importlib.metadata.version(package)
        hardware = {"platform": platform.platform(), "cores": os.cpu_count(), "devices": devices}
        metadata = {
            "command": sys.argv,
            "versions": versions,
            "hardware": hardware | {"workers": workers},
            "finished": finished,
        }
        files.write_text(self.path / "metadata.json", json.dumps(metadata, indent=2) + "\n")
        files.write_text(self.path / "config.flags", presets.repeatable(config))

    def _is_used(self) -> bool:
        patterns = (f"{self.rank}.*.monitor.csv",) if self.rank else _RESULTS
        return any(next(self.path.glob(pattern), None) for pattern in patterns)

    def _locked(self) -> IO[bytes]:
        """The lock file. Closing it frees the lock."""
        with files.storing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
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
