"""Whole runs, with each tracker in its own process."""

import json
import os
import re
import signal
import socket
import sys
import warnings
from pathlib import Path

import psutil
import pytest

import tfppo
from tests.logs.trackers.stores import READERS, notebook_runs
from tests.playground import FLAGS, STEPS, Interfering, Walk, column, tiny
from tfppo.cli import train
from tfppo.logs.trackers import uploader

pytestmark = pytest.mark.usefixtures("empty_exports")
WALK = "tests.playground:Walk"


def agent(env=Walk, **settings):
    usual = {"log_path": "run", "log_format": "csv,mlflow", "log_interval": 1, "nminibatches": 1}
    return tfppo.PPO(env, config=tiny(**usual | settings))


@pytest.mark.quick("notebook")
@pytest.mark.parametrize("name", READERS)
def test_resuming_continues_the_tracked_run_and_repeating_does_not(name, stand_in):
    if name == "notebook":
        stand_in("Notebook")
    formats = f"--log_format=csv,{name.replace('notebook', 'mlflow')}"
    first = [*FLAGS, f"--env={WALK}", formats, "--log_interval=1", f"--num_timesteps={STEPS}"]
    assert train.main([*first, "--log_path=run"]) == 0
    assert train.main(["--resume", "--log_path=run", f"--num_timesteps={2 * STEPS}"]) == 0
    (run,) = READERS[name]()
    assert run["steps"] == column("run", "misc/total_timesteps") == [STEPS, 2 * STEPS]
    assert run["returns"] == column("run", "eprewmean")
    assert (run["settings"]["seed"], run["settings"]["num_timesteps"]) == ("3", str(2 * STEPS))
    assert (run["export"], run["outcome"]) == (["saved_model.pb"], "finished")

    repeat = ["--flagfile=run/config.flags", "--log_path=again", f"--num_timesteps={STEPS}"]
    assert train.main(repeat) == 0
    assert sorted(len(run["steps"]) for run in READERS[name]()) == [1, 2]


def test_a_tracker_that_was_down_catches_up(stand_in, monkeypatch):
    stand_in("Notebook")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://me:hunter2@localhost")
    Path("down").touch()
    with agent() as ppo:
        with pytest.warns(UserWarning, match="No route to http://localhost"):
            ppo.learn(STEPS)
        assert not notebook_runs()
        Path("down").unlink()
        with warnings.catch_warnings(record=True) as caught:
            ppo.learn(STEPS)
    assert not any("does not have all" in str(each.message) for each in caught)
    (run,) = notebook_runs()
    assert (run["steps"], run["outcome"]) == ([STEPS, 2 * STEPS], "finished")


class Licensed(Walk):
    def __init__(self, **secrets):
        super().__init__()


def test_no_text_of_env_kwargs_is_sent_and_neither_is_an_export_that_has_it(stand_in, monkeypatch):
    def export_next(policies, config, base):
        (base / "1/assets.extra").mkdir(parents=True)
        (base / "1/saved_model.pb").touch()
        (base / "1/assets.extra/tfppo.json").write_text(json.dumps({"settings": config.as_text()}))

    stand_in("Notebook")
    monkeypatch.setattr("tfppo.export.saved_model.export_next", export_next)
    secrets = {"env_kwargs": {"db": {"pw": "hunter2"}, "size": 2}}
    with agent(f"{__name__}:Licensed", **secrets) as ppo, pytest.warns(match="is not sent"):
        ppo.learn(STEPS)
    (run,) = notebook_runs()
    assert (run["export"], run["outcome"]) == ([], "finished")
    assert json.loads(run["settings"]["env_kwargs"]) == {"db": {"pw": "<left out>"}, "size": 2}


def test_telemetry_is_off_for_the_client_alone(stand_in, monkeypatch):
    stand_in("Notebook")
    off = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
    for name in off:
        monkeypatch.delenv(name)
    with agent() as ppo:
        ppo.learn(STEPS)
    assert [run["variables"] for run in notebook_runs()] == [off]
    assert not off.keys() & os.environ.keys()


@pytest.mark.quick("Hanging")
@pytest.mark.parametrize(
    "name", ["Hanging", "Crashing", "Broken", "mlflow silent", "mlflow refusing"]
)
def test_training_ends_whatever_the_tracker_does(name, stand_in, monkeypatch):
    reasons = {"Crashing": "process has ended", "Broken": "half installed"}
    reasons["mlflow refusing"] = "Connection refused"
    if name not in reasons:
        monkeypatch.setattr(uploader, "PATIENCE_SECONDS", 1)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if name == "mlflow silent":
            server.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.getsockname()[1]}")
        if not name.startswith("mlflow"):
            stand_in(name)
        reason = reasons.get(name, "not answered in time")
        with agent() as ppo, pytest.warns(UserWarning) as caught:
            ppo.learn(STEPS)
    assert re.search(f"{reason}.*--resume", str(caught[-1].message))
    assert column("run", "misc/total_timesteps") == [STEPS]
    if name == "Hanging":
        assert not psutil.pid_exists(int(Path("pid").read_text()))


@pytest.mark.parametrize(
    ("event", "error", "outcome"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt, "stopped"),
        (lambda: 1 / 0, (ZeroDivisionError, tfppo.EnvError), "failed"),
    ],
    ids=["signal", "error"],
)
def test_the_tracker_learns_how_a_run_ended(stand_in, event, error, outcome):
    stand_in("Notebook")
    with agent(lambda: Interfering(3, event), num_env=1) as ppo, pytest.raises(error):
        ppo.learn(STEPS)
    assert [(run["export"], run["outcome"]) for run in notebook_runs()] == [([], outcome)]


def test_a_missing_extra_is_refused_although_a_folder_has_its_name(monkeypatch, capsys, tmp_path):
    (tmp_path / "wandb").mkdir()
    monkeypatch.delitem(sys.modules, "wandb", raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        assert train.main([f"--env={WALK}", "--log_format=wandb", "--log_path=run"]) == 2
    assert "--log_format=wandb needs the wandb extra" in capsys.readouterr().err
    assert not Path("run").exists()


def test_a_tracker_needs_a_log_path_but_a_tracked_agent_loads_without_one(stand_in):
    stand_in("Notebook")
    with pytest.raises(tfppo.UsageError, match="mlflow'` needs a `log_path`"):
        agent(log_path=None)
    with agent(WALK) as ppo:
        ppo.save("agent")
    with tfppo.PPO.load("agent") as loaded:
        assert loaded.config.log_format == ("csv",)
