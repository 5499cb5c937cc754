"""Tracks a run in Weights & Biases, wherever W&B's own environment variables say."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import wandb

from tfppo.logs.trackers.client import STEP
from tfppo.storage import files

_EXIT_CODES = {"finished": 0, "stopped": 255, "failed": 1}  # W&B shows 255 as killed.


class WandbTracker:
    """W&B gets only what it is given: no code, console, command line or facts about the host."""

    def __init__(self, run_id: str, directory: Path) -> None:
        self._directory, self._id = directory, _claimed(os.environ.get("WANDB_RUN_ID"), run_id)
        self._folder = Path(os.environ.get("WANDB_DIR") or directory)
        #: Offline, W&B cannot tell how far the run has come, so this file does.
        self._mark = self._folder / "wandb" / f"tfppo-{self._id}.step"
        self._last_step, self._is_open, self.location = -1, False, ""

    def open(self) -> int:
        if not self._is_open:
            self._wandb = self._init()
            self._is_open, self._last_step = True, self._wandb.step - 1
            self.location = self._wandb.url or f"offline, for wandb sync, in {self._mark.parent}"
            if self._wandb.offline:
                with contextlib.suppress(FileNotFoundError, ValueError):
                    self._last_step = int(self._mark.read_text())
        return self._last_step

    def log_settings(self, settings: Mapping[str, str]) -> None:
        values = {name: _typed(text) for name, text in settings.items()}
        self._wandb.config.update(values, allow_val_change=True)

    def log_rows(self, rows: Sequence[dict[str, float]]) -> None:
        for row in rows:
            self._wandb.log(row, step=int(row[STEP]), commit=True)
            self._last_step = int(row[STEP])

    def log_export(self, folders: Sequence[Path]) -> None:
        """One artifact, with a folder for each policy if there are several.

        An offline artifact only names files on this machine, so the run gets them as files too.
        """
        artifact = wandb.Artifact(f"policy-{self._id}", type="model")
        for folder in folders:
            name = folder.parent.name if len(folders) > 1 else None
            artifact.add_dir(str(folder), name=name, policy="immutable")
            for path in filter(Path.is_file, folder.rglob("*") if self._wandb.offline else ()):
                self._wandb.save(path, self._directory, policy="now", glob=False)
        self._wandb.log_artifact(artifact)

    def close(self, outcome: str) -> None:
        self._is_open, offline = False, self._wandb.offline
        self._wandb.finish(exit_code=_EXIT_CODES[outcome])
        if offline:
            files.write_text(self._mark, str(self._last_step))

    def _init(self) -> wandb.Run:
        project = wandb.setup().settings.project  # From WANDB_PROJECT, or from `wandb init`.
        return wandb.init(
            id=self._id,
            resume="allow",
            dir=self._folder,
            project=project or "tfppo",
            name=os.environ.get("WANDB_NAME") or self._directory.name,
            settings=wandb.Settings(
                console="off",
                disable_code=True,
                disable_git=True,
                docker="",
                host="",
                program="",
                save_code=False,
                symlink=False,
                x_disable_machine_info=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
        )


def _claimed(named: str | None, own: str) -> str:
    """The `named` id, unless another run of this user has taken it. A file records which has."""
    if not named:
        return own
    claim = Path(wandb.env.get_data_dir(), "tfppo", f"{os.environ.get('WANDB_PROJECT')}-{named}")
    claim.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), claim.open("x") as file:
        file.write(own)
    return named if claim.read_text() == own else own


def _typed(text: str) -> str | float | bool:
    """W&B sorts and plots runs by the settings that are numbers."""
    with contextlib.suppress(ValueError):
        if isinstance(value := json.loads(text), int | float):
            return value
    return text
