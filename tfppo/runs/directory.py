"""A run directory: whose it is, what it continues, and what it says about itself."""

import contextlib
import importlib.metadata
import json
import os
import platform
import sys
from pathlib import Path
from typing import IO, Any

from tfppo.config import Config, flagfile, presets
from tfppo.errors import UsageError
from tfppo.runs import checkpoints, files

_PACKAGES = ("tfppo", "tensorflow", "keras", "numpy", "gymnasium", "pettingzoo", "mujoco", "ale-py")
_RESULTS = ("progress.*", "log.txt", "*monitor.csv", "checkpoints/*.ckpt", "export/*")


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        self._lock: IO[bytes] | None = None
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"--log_path={path} is a file. Name a directory.")

    def history(self, config: Config) -> tuple[Config, checkpoints.State | None]:
        """The settings to run with and the checkpoint to go on from. It changes nothing here."""
        if self.path.exists():
            self.lock()
        if not any(next(self.path.glob(pattern), None) for pattern in _RESULTS):
            if config.resume and not config.env and (self.path / "config.flags").exists():
                return flagfile.read(self.path / "config.flags").replace(**config.given), None
            return config, None
        if not config.resume:
            raise UsageError(
                f"{self.path} already holds a run. Choose another --log_path, or continue that run "
                "with --resume."
            )
        if checkpoints.listed(self.path):
            state = checkpoints.read(self.path)
            return presets.continued(checkpoints.config_of(state), config), state
        if not (self.path / "config.flags").exists():
            raise UsageError(
                f"{self.path} holds a run that is not tfppo's. Choose another --log_path."
            )
        return presets.continued(flagfile.read(self.path / "config.flags"), config), None

    def lock(self) -> None:
        """Takes the directory for this process. The system frees it however the process ends."""
        if self._lock is not None:
            return
        with files.storing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("ab")
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            lock.close()
            raise UsageError(
                f"Another process or agent is writing to {self.path}. Wait for it, or choose "
                "another --log_path."
            ) from None
        except OSError:
            pass  # Some network file systems have no locks.
        self._lock = lock

    def unlock(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def is_finished(self) -> bool:
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self.path / "metadata.json").read_bytes()).get("finished") is True
        return False

    def describe(self, config: Config, devices: list[str], finished: bool) -> None:
        """Writes config.flags and metadata.json."""
        versions: dict[str, Any] = {"python": platform.python_version()}
        for package in _PACKAGES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[package] = importlib.metadata.version(package)
        hardware = {"platform": platform.platform(), "cores": os.cpu_count(), "devices": devices}
        metadata = {
            "command": sys.argv,
            "versions": versions,
            "hardware": hardware,
            "finished": finished,
        }
        files.write_text(self.path / "metadata.json", json.dumps(metadata, indent=2) + "\n")
        files.write_text(self.path / "config.flags", presets.repeatable(config))
