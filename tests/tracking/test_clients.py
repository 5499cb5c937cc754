"""The real clients, on a local MLflow store and with W&B offline."""

import io
import json
import math
import pkgutil

import pytest

from tests.tracking.stores import READERS
from tfppo.logs.trackers.protocol import STEP, TrackedRun
from tfppo.logs.trackers.registry import TRACKERS
from tfppo.logs.trackers.uploader import Inbox, Uploader


def serve(name, run, *requests):
    """What a tracker's process does in one launch. Returns its last reply."""
    inbox, replies = Inbox(), io.StringIO()
    inbox.fill(json.dumps({"time": 1e9, **request}).encode() for request in requests)
    Uploader(pkgutil.resolve_name(TRACKERS[name].tracker)(run)).serve(inbox, replies)
    return json.loads(replies.getvalue().splitlines()[-1])


def rows(*steps):
    odd = {"info/a,b (%)": 1, "eplenmean": math.nan}
    return {"rows": [{STEP: step, "eprewmean": step / 10, **odd} for step in steps]}


@pytest.fixture
def mlflow_files(monkeypatch, tmp_path):
    """MLflow takes long to create a database, so that is left to the whole runs."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")


@pytest.mark.parametrize("name", TRACKERS)
def test_a_run_is_killed_and_goes_on(name, tmp_path, monkeypatch, mlflow_files, request):
    if name == "wandb":
        request.addfinalizer(pkgutil.resolve_name("wandb:teardown"))
    monkeypatch.setenv("MY_TOKEN", "never-to-be-seen")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine")
    run, export = TrackedRun("a" * 32, tmp_path / "run"), tmp_path / "run/export/1"
    export.mkdir(parents=True)
    (export / "saved_model.pb").write_text("model")

    assert "error" not in serve(name, run, {"settings": {"lr": "0.5", "seed": "3"}}, rows(10, 20))
    (first,) = READERS[name]()
    assert (first["steps"], first["outcome"]) == ([10, 20], "failed")

    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    ending = {"settings": {"lr": "0.25"}, "export": [str(export)], "outcome": "finished"}
    assert "error" not in serve(name, run, rows(10, 20, 30), ending)
    (second,) = READERS[name]()
    assert (second["steps"], second["returns"]) == ([10, 20, 30], [1, 2, 3])
    assert second["settings"] == {"lr": "0.25", "seed": "3"}
    assert (second["export"], second["outcome"]) == (["saved_model.pb"], "finished")
    assert "eplenmean" not in second["columns"]
    assert {"mlflow": "info/a_b ___", "wandb": "info/a,b (%)"}[name] in second["columns"]
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"never-to-be-seen" in content for content in stored)
