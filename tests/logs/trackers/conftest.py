import os

import pytest

from tfppo.logs.trackers import registry, uploader


@pytest.fixture(autouse=True)
def only_local_trackers(monkeypatch, tmp_path):
    """No client reaches the network, or the user's own store and settings."""
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    variables = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
    }
    variables |= {f"WANDB_{x}_DIR": str(tmp_path / x) for x in ("CACHE", "CONFIG", "DATA")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(uploader, "LOADING_SECONDS", 600)  # Whatever else the machine is doing.
    monkeypatch.setattr(uploader, "PATIENCE_SECONDS", 600)


@pytest.fixture
def stand_in(monkeypatch):
    """Makes `log_format=mlflow` use one of the fakes, which load far sooner."""

    def use(name):
        monkeypatch.setitem(registry.TRACKERS, "mlflow", f"tests.logs.trackers.fakes:{name}")

    return use
