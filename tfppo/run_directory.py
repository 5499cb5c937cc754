"""Creates, locks and resumes a run directory. Its metadata.json marks it as tfppo's."""

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import sys
import uuid
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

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
_FOLDERS = ("checkpoints", "export", "failures", "tb", "videos")
_ELSEWHERE = "Move it away, or choose another `log_path`."


class RunDirectory:
    """The directory as the worker of that `rank` sees it. It changes only while it is `claimed`."""

    def __init__(self, path: str | Path, rank: int = 0) -> None:
        self.path, self.rank = Path(path).absolute(), rank
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise UsageError(f"`log_path={path}` is a file. Name a directory.")
        #: The log files that are known to be the run's own.
        self.logs: set[str] = set()
        #: What trackers know the run by. Resuming keeps it, and a repeat or a copy gets its own.
        self.run_id = uuid.uuid4().hex
        self._last_seen = self._traces()

    @property
    def earlier_formats(self) -> list[str]:
        """The log formats that the run had before this launch."""
        return [name for name, file in FILES.items() if file in self.logs]

    def earlier_run(self, config: Config) -> tuple[Config | None, TrainState | None]:
        """The settings of the run that `config` continues and its checkpoint, where they exist."""
        files.require_writable(self.path / _LOCK, lambda x: x.stat().st_size <= 64, _ELSEWHERE)
        with self._locked() if files.listing(self.path, _LOCK) else contextlib.nullcontext():
            if not config.resume:
                self.require_unused()
                return None, None
            state = store.read_to_resume(self.path) if store.listed(self.path) else None
            saved = state.config if state else self._settings_without_checkpoint(config)
        if saved is None:
            return None, None
        marks = state.logs.get("marks", {}) if state else {}
        self.logs = {FILES[name] for name in saved.log_format if name in FILES}
        self.logs.update(*marks.values())
        metadata = self._metadata()
        home = Path(str(metadata.get("path") or saved.log_path or self.path)).resolve()
        if home == self.path.resolve() and re.fullmatch(r"\w{32}", str(metadata.get("run_id"))):
            self.run_id = metadata["run_id"]
        return saved, state

    def require_writable(self, formats: Collection[str]) -> None:
        """Refuses the directory if any file that the run would write is not the run's own."""
        ours = {FILES[name]: FILES[name] in self.logs for name in formats if name in FILES}
        ours |= {_METADATA: bool(self._metadata()), _FLAGS: self._has_our_flags()}
        ours |= {x.name: True for x in files.listing(self.path) if MONITOR.fullmatch(x.name)}
        for name in ours:
            files.require_writable(self.path / name, lambda path: ours[path.name], _ELSEWHERE)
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
                f"{self.path} already holds a run. Choose another `log_path`, or continue that "
                "run with `resume=True`."
            )

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the directory, which nobody else may have written to since it was read."""
        with files.storing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        with self._locked():
            if self._last_seen not in (None, self._traces()):
                raise UsageError(
                    f"Another process or agent has written to {self.path} since this one was "
                    "made. Make a new agent with `resume=True`, or choose another `log_path`."
                )
            with files.storing(self.path):
                files.remove_partials(self.path)
            self._last_seen = None
            try:
                yield
            finally:
                self._last_seen = self._traces()

    def describe(self, config: Config, hardware: Mapping[str, object], finished: bool) -> None:
        """Writes metadata.json and config.flags."""
        versions: dict[str, str] = {"python": platform.python_version()}
        for package in _PACKAGES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[package] = importlib.metadata.version(package)
        metadata = {
            "run_id": self.run_id,
            "path": str(self.path.resolve()),
            "command": sys.argv,
            "versions": versions,
            "hardware": {"platform": platform.platform(), "cores": resources.cores(), **hardware},
            "checkpointed": bool(store.listed(self.path)),
            "finished": finished,
        }
        files.write_text(self.path / _METADATA, json.dumps(metadata, indent=2) + "\n")
        files.write_text(self.path / _FLAGS, flagfile.render(stored.recorded(config)))

    def _settings_without_checkpoint(self, config: Config) -> Config | None:
        """Those of a run that was cut short before its first checkpoint, and starts again."""
        used, metadata = self._is_used(), self._metadata()
        if used and not self._has_our_flags():
            raise UsageError(
                f"{self.path} holds a run that is not tfppo's. Choose another `log_path`."
            )
        has_best = files.listing(self.path / "checkpoints", store.BEST)
        had_one = metadata.get("checkpointed", has_best) or metadata.get("finished")
        if used and (had_one or files.listing(self.path / "export")):
            raise UsageError(
                f"{self.path} has lost its numbered checkpoints, and starting it again would "
                "replace its results. Restore one, or start a run in another `log_path`, from any "
                "best.ckpt with `load_path`."
            )
        # Settings that never got as far as an update bind nobody who brings new ones.
        binds = files.listing(self.path, _FLAGS) and (used or not config.env)
        return flagfile.read(self.path / _FLAGS) if binds else None

    def _metadata(self) -> dict[str, Any]:
        """Empty unless tfppo wrote it."""
        with contextlib.suppress(ValueError, RecursionError):
            found = json.loads(self._text(_METADATA))
            if isinstance(found, dict) and {"command", "versions", "finished"} <= found.keys():
                return found
        return {}

    def _has_our_flags(self) -> bool:
        """Ours is written after metadata.json, and lists every setting."""
        is_run = bool(self._metadata() or store.listed(self.path))
        return is_run and stored.is_record(flagfile.entries(self._text(_FLAGS)))

    def _text(self, name: str) -> str:
        with files.reading(self.path / name):
            return read_text(self.path / name, 2**20) if (self.path / name).is_file() else ""

    def _is_used(self) -> bool:
        patterns = map(Path, [f"{self.rank}.*.monitor.csv"] if self.rank else _RESULTS)
        return any(files.listing(self.path / each.parent, each.name) for each in patterns)

    def _traces(self) -> list[tuple[int, int]] | None:
        """What changes whenever a run starts here: each start writes metadata.json anew."""
        with files.reading(self.path):
            statuses = [path.lstat() for path in files.listing(self.path, _METADATA)]
        return [(each.st_ino, each.st_mtime_ns) for each in statuses]

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        return files.locked(
            self.path / _LOCK,
            f"Another process or agent is writing to {self.path}, which is locked while it runs. "
            "Wait for it, or choose another `log_path`.",
        )
