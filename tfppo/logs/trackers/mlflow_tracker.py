"""Tracks a run in MLflow, wherever MLflow's own environment variables say."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import mlflow
from mlflow.entities import Metric, Param, Run, RunTag

from tfppo.logs.trackers.protocol import STEP, Outcome, Row, TrackedRun

_ID_TAG = "tfppo.id"
_STATUS = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_LONGEST_NAME, _LONGEST_VALUE = 250, 5000
_METRICS_AT_ONCE = 1000


class MlflowTracker:
    """The tag `tfppo.id` marks the run, so that it is found again."""

    def __init__(self, run: TrackedRun) -> None:
        # The client would otherwise retry for minutes before it says that anything is wrong.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        self._run, self._id = run, os.environ.get("MLFLOW_RUN_ID", "")
        self._params: dict[str, str] = {}
        with contextlib.suppress(Exception):  # `open` meets the same error, and reports it.
            mlflow.MlflowClient()  # This creates a local database, which counts as loading.

    def open(self) -> int:
        self._client = mlflow.MlflowClient()
        found = self._client.get_run(self._id) if self._id else self._find() or self._create()
        self._id, self._params = found.info.run_id, dict(found.data.params)
        self._client.update_run(self._id, "RUNNING")
        return int(found.data.metrics.get(STEP, -1))

    def location(self) -> str:
        return f"run {self._id} in {mlflow.get_tracking_uri()}"

    def log_settings(self, settings: Mapping[str, str]) -> None:
        """A parameter cannot change, so a later value becomes the tag `latest.<name>`."""
        values = {name: text[:_LONGEST_VALUE] for name, text in settings.items()}
        new = {name: text for name, text in values.items() if name not in self._params}
        earlier = self._client.get_run(self._id).data.tags
        tags = [
            RunTag(f"latest.{name}", text)
            for name, text in values.items()
            if text != earlier.get(f"latest.{name}", self._params.get(name, text))
        ]
        params = [Param(name, text) for name, text in new.items()]
        self._client.log_batch(self._id, params=params, tags=tags, synchronous=True)
        self._params |= new

    def log_rows(self, rows: Sequence[Row]) -> None:
        for batch in _batches(rows):
            self._client.log_batch(self._id, metrics=batch, synchronous=True)

    def log_export(self, folders: Sequence[Path]) -> None:
        for folder in folders:
            place = folder.relative_to(self._run.directory).as_posix()
            self._client.log_artifacts(self._id, str(folder), place)

    def close(self, outcome: Outcome) -> None:
        self._client.set_terminated(self._id, _STATUS[outcome])

    def _find(self) -> Run | None:
        """In any experiment, since a run may be resumed without the variable that named its own."""
        page = self._client.search_experiments()
        while True:
            experiments = [each.experiment_id for each in page]
            ours = f"tags.`{_ID_TAG}` = '{self._run.id}'"
            if experiments and (found := self._client.search_runs(experiments, ours)):
                return found[0]
            if not page.token:
                return None
            page = self._client.search_experiments(page_token=page.token)

    def _create(self) -> Run:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        experiment = os.environ.get("MLFLOW_EXPERIMENT_ID")
        if name or not experiment:
            name = name or "tfppo"
            known = self._client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else self._client.create_experiment(name)
        tags = {_ID_TAG: self._run.id}
        return self._client.create_run(experiment, tags=tags, run_name=self._run.directory.name)


def _batches(rows: Sequence[Row]) -> Iterator[list[Metric]]:
    """Whole rows, so that the last step that MLflow has tells what has arrived."""
    batch: list[Metric] = []
    for row in rows:
        if batch and len(batch) + len(row.metrics) > _METRICS_AT_ONCE:
            yield batch
            batch = []
        milliseconds = int(row.time * 1000)
        batch += [Metric(_allowed(k), v, milliseconds, row.step) for k, v in row.metrics.items()]
    yield batch


def _allowed(name: str) -> str:
    """MLflow refuses a whole batch for one name with other characters, or like an odd path."""
    parts = re.sub(r"[^\w./ -]", "_", name[:_LONGEST_NAME]).split("/")
    return "/".join(re.sub(r"^\.*$|^\.\.", "_", part) for part in parts)
