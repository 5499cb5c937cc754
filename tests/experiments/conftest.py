import functools
import types

import pytest

from tests.experiments.fakes import FakeGrid, FakeTraining, InlineExecutor
from tfppo.cli import compare
from tfppo.experiments import sources, trial
from tfppo.jobs import executors


@pytest.fixture(autouse=True)
def inline(request, monkeypatch):
    """Jobs run in the test's process, unless the test asks for `processes`."""
    if "processes" not in request.fixturenames:
        monkeypatch.setattr(executors, "LocalExecutor", InlineExecutor)
        monkeypatch.setattr(sources.sys, "addaudithook", lambda hook: None)  # It would stay.
        monkeypatch.setattr(trial, "gc", types.SimpleNamespace(collect=int))


@pytest.fixture
def processes():
    """See `inline`."""


@pytest.fixture
def grid(tmp_path):
    return functools.partial(FakeGrid, tmp_path, envs=["E"], variants={"a": []}, seeds=[0])


@pytest.fixture
def blank_figures(monkeypatch):
    """Drawing takes far longer than the rest of a report."""
    monkeypatch.setattr("tfppo.report.style.render", lambda *_: b"png")


@pytest.fixture
def main(monkeypatch, tmp_path, blank_figures):
    monkeypatch.setattr(compare, "Grid", FakeGrid)
    return lambda *arguments: compare.main([f"--out={tmp_path}", *arguments])


@pytest.fixture
def training(monkeypatch):
    monkeypatch.setattr(trial, "train", fake := FakeTraining())
    return fake
