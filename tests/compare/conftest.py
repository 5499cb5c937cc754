import functools
import json

import pytest

from tests.compare.fakes import FakeGrid
from tfppo.cli import compare
from tfppo.compare import scheduler


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(scheduler, "_POLL_SECONDS", 0.005)


@pytest.fixture
def grid(tmp_path):
    return functools.partial(FakeGrid, tmp_path, envs=["E"], variants={"a": []}, seeds=[0])


@pytest.fixture
def blank_figures(monkeypatch):
    """For tests of all else. Drawing takes far longer than the rest of a report."""
    png = b"\x89PNG Software\0tfppo-report"
    monkeypatch.setattr("tfppo.compare.plots.png", lambda *_: png)
    monkeypatch.setattr("tfppo.compare.paper.Paper.draw", lambda *_: png)


@pytest.fixture
def main(monkeypatch, tmp_path, blank_figures):
    monkeypatch.setattr(compare, "Grid", FakeGrid)
    return lambda *arguments: compare.main([f"--out={tmp_path}", *arguments])


@pytest.fixture
def write_run(tmp_path):
    """Writes a run whose episodes take 10 steps and one second each."""

    def write(name, returns, env="Env-v0", parent=None, settings=None):
        run = tmp_path / "runs" / (parent or env) / name
        run.mkdir(parents=True)
        header = json.dumps({"t_start": 1000.0, "env_id": env})
        rows = "".join(f"{r},10,{t}\n" for t, r in enumerate(returns, start=1))
        (run / "0.0.monitor.csv").write_text(f"#{header}\nr,l,t\n{rows}")
        if settings:
            flags = "".join(f"--{name}={value}\n" for name, value in settings.items())
            (run / "config.flags").write_text(f"# --comment={name}\n{flags}")
        return run

    return write
