"""The real libraries, on a local MLflow store and with W&B offline."""

import math
import pkgutil
import socket
from pathlib import Path

import pytest

from tests.logs.trackers.stores import READERS, mlflow_runs
from tfppo.logs.trackers.client import STEP, Client
from tfppo.logs.trackers.registry import TRACKERS


def launch(name, run, *steps, **request):
    """What a tracker's client does in one `learn` of the run with that letter."""
    odd = {"cost[a]": 1, "cost(a)": 2, "eplenmean": math.nan}
    rows = [{STEP: step, "eprewmean": step / 10, **odd} for step in steps]
    client = Client(TRACKERS[name], run * 32, Path(run).absolute())
    answer = client.answer({"rows": rows, "outcome": "finished"} | request)
    assert "error" not in answer


@pytest.fixture
def mlflow(monkeypatch, tmp_path):
    """A client of a file store, since MLflow takes long to create a database."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    module = pkgutil.resolve_name("mlflow")
    yield module.MlflowClient()
    module.set_tracking_uri(None)


@pytest.fixture
def wandb():
    yield
    pkgutil.resolve_name("wandb:teardown")()


@pytest.fixture(params=TRACKERS)
def name(request):
    request.getfixturevalue(request.param)
    return request.param


def test_a_run_fails_and_goes_on(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "never-to-be-seen")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine")
    monkeypatch.setattr(socket, "gethostname", lambda: "never-to-be-seen")
    export = tmp_path / "a/export/1"
    export.mkdir(parents=True)
    (export / "saved_model.pb").write_text("model")

    launch(name, "a", 10, 20, settings={"lr": "0.5", "seed": "3"}, outcome="failed")
    (first,) = READERS[name]()
    assert (first["steps"], first["outcome"]) == ([10, 20], "failed")

    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    launch(name, "a", 10, 20, 30, settings={"lr": "0.25"}, export=[str(export)])
    (second,) = READERS[name]()
    assert (second["steps"], second["returns"]) == ([10, 20, 30], [1, 2, 3])
    assert second["settings"] == {"lr": "0.25", "seed": "3"}
    assert (second["export"], second["outcome"]) == (["saved_model.pb"], "finished")
    assert "eplenmean" not in second["columns"]
    assert len([column for column in second["columns"] if column.startswith("cost")]) == 2
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"never-to-be-seen" in content for content in stored)
    if name == "wandb":  # The folder that `wandb sync` takes has a copy of its own.
        (copy,) = tmp_path.glob("a/wandb/offline-run-*/files/export/1/saved_model.pb")
        assert (copy.is_symlink(), copy.read_text()) == (False, "model")


def test_only_the_first_run_gets_the_id_that_a_variable_names(name, monkeypatch, request):
    named = "named"
    if name == "mlflow":
        named = request.getfixturevalue("mlflow").create_run("0").info.run_id
    monkeypatch.setenv(f"{name.upper()}_RUN_ID", named)
    launch(name, "a", 10)
    launch(name, "b", 5, 15)
    launch(name, "a", 10, 20)
    first, second = sorted(READERS[name](), key=lambda run: -run["steps"][0])
    assert (first["steps"], second["steps"]) == ([10, 20], [5, 15])
    if name == "mlflow":
        assert (first["parent"], second["parent"]) == (None, named)
    else:
        assert list(Path("a").rglob("run-named.wandb"))


def test_a_deleted_experiment_stays_deleted_and_gets_a_successor(mlflow):
    launch("mlflow", "a", 10)
    mlflow.delete_experiment(mlflow.get_experiment_by_name("tfppo").experiment_id)
    launch("mlflow", "a", 10, 20)
    assert [run["steps"] for run in mlflow_runs()] == [[10, 20]]
    assert {each.name for each in mlflow.search_experiments()} == {"Default", "tfppo-2"}


def test_the_database_is_used_beside_an_old_folder_of_runs(mlflow, monkeypatch, tmp_path):
    assert (tmp_path / "mlruns/0/meta.yaml").exists()
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE")
    launch("mlflow", "a", 10)
    assert [run["steps"] for run in mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db")] == [[10]]
