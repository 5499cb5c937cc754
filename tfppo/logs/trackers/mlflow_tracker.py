"""Tracks a run in MLflow, wherever MLflow's own environment variables say."""

import contextlib
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import mlflow
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from tfppo.logs.trackers.client import STEP

_ID = "tfppo.id"
_STATUS = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_LONGEST_NAME, _LONGEST_VALUE = 250, 5000


class MlflowTracker:
    """The tag `tfppo.id` marks the run, so that it is found again."""

    def __init__(self, run_id: str, directory: Path) -> None:
        # Beside an old mlruns/, MLflow would choose that folder, and then refuse it.
        self._uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{Path.cwd()}/mlflow.db"
        self._own_id, self._directory, self._id, self.location = run_id, directory, "", ""
        with contextlib.suppress(Exception):  # `open` meets the same error, and reports it.
            mlflow.MlflowClient(self._uri)  # This creates a local database, as a part of loading.

    def open(self) -> int:
        self._client = mlflow.MlflowClient(self._uri)
        named_id = os.environ.get("MLFLOW_RUN_ID")
        named = self._client.get_run(named_id) if named_id else None
        found = named if named and self._claim(named) else self._find() or self._create(named)
        self._id, self._started = found.info.run_id, found.info.start_time
        self.location = f"run {self._id} in {self._uri}"
        self._client.update_run(self._id, "RUNNING")
        return int(found.data.metrics.get(STEP, -1))

    def log_settings(self, settings: Mapping[str, str]) -> None:
        """A parameter cannot change, so a later value becomes the tag `latest.<name>`."""
        values = {name: text[:_LONGEST_VALUE] for name, text in settings.items()}
        earlier = self._client.get_run(self._id).data
        params = [Param(name, text) for name, text in values.items() if name not in earlier.params]
        tags = [
            RunTag(f"latest.{name}", text)
            for name, text in values.items()
            if text != earlier.tags.get(f"latest.{name}", earlier.params.get(name, text))
        ]
        self._client.log_batch(self._id, params=params, tags=tags, synchronous=True)

    def log_rows(self, rows: Sequence[dict[str, float]]) -> None:
        """A row's step goes last, to tell what has arrived. MLflow ignores an exact repeat."""
        metrics = []
        for row in rows:
            time = self._started + int(1000 * row.get("misc/time_elapsed", 0))
            names = sorted(row, key=lambda name: name == STEP)
            metrics += [Metric(_allowed(name), row[name], time, int(row[STEP])) for name in names]
        self._client.log_batch(self._id, metrics=metrics, synchronous=True)

    def log_export(self, folders: Sequence[Path]) -> None:
        for folder in folders:
            place = folder.relative_to(self._directory).as_posix()
            self._client.log_artifacts(self._id, str(folder), place)

    def close(self, outcome: str) -> None:
        self._client.set_terminated(self._id, _STATUS[outcome])

    def _claim(self, named: Run) -> bool:
        """Takes a run that no other has. A parameter is set only once, which settles a race."""
        if _ID in named.data.tags or STEP in named.data.metrics:
            return bool(named.data.tags.get(_ID) == self._own_id)
        with contextlib.suppress(MlflowException):
            self._client.log_param(named.info.run_id, _ID, self._own_id, synchronous=True)
        if self._client.get_run(named.info.run_id).data.params[_ID] != self._own_id:
            return False
        self._client.set_tag(named.info.run_id, _ID, self._own_id, synchronous=True)
        return True

    def _find(self) -> Run | None:
        """In any experiment, since a run may be resumed without the variable that named its own."""
        ours = f"tags.`{_ID}` = '{self._own_id}'"
        mlflow.set_tracking_uri(self._uri)
        found = mlflow.search_runs(None, ours, search_all_experiments=True, output_format="list")
        return found[0] if found else None

    def _create(self, parent: Run | None) -> Run:
        tags = {_ID: self._own_id} | ({"mlflow.parentRunId": parent.info.run_id} if parent else {})
        experiment = parent.info.experiment_id if parent else self._experiment()
        return self._client.create_run(experiment, tags=tags, run_name=self._directory.name)

    def _experiment(self) -> str:
        """A deleted experiment keeps its name, so its successors are numbered."""
        base = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not base and (number := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            base = self._client.get_experiment(number).name
        name = base = base or "tfppo"
        count = 1
        while found := self._client.get_experiment_by_name(name):
            if found.lifecycle_stage == "active":
                return str(found.experiment_id)
            count += 1
            name = f"{base}-{count}"
        try:
            return self._client.create_experiment(name)
        except MlflowException:
            if not self._client.get_experiment_by_name(name):
                raise
        return self._experiment()  # Another run has just made it.


def _allowed(name: str) -> str:
    """MLflow refuses other characters, and odd paths. A hash keeps the changed names apart."""
    parts = re.sub(r"[^\w./ -]", "_", name).split("/")
    allowed = "/".join(re.sub(r"^\.*$|^\.\.", "_", part) for part in parts)
    if allowed == name and len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()
    return f"{allowed[: _LONGEST_NAME - 7]}-{digest[:6]}"
