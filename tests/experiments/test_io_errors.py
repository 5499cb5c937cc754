"""An I/O error at each read and write in turn loses nothing, and claims nothing that is false."""

import contextlib
import errno
import itertools
import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy

from tests.experiments.fakes import FakeGrid, InlineExecutor, search
from tfppo.compare import run_grid
from tfppo.errors import StorageError, UsageError
from tfppo.experiments import database, grid_job
from tfppo.experiments import search as searches
from tfppo.experiments.baseline import Baseline

CALLS = [(Path, name) for name in ("open", "stat", "replace", "unlink", "mkdir")]
CALLS += [(os, "open"), (os, "listdir"), (os, "fsync")]


class Fault:
    """Fails the read or write that is number `at`, among the files in `folder` and databases."""

    def __init__(self, folder, at):
        self.folder, self.left, self.struck = str(folder), at, False

    def strikes(self):
        self.left -= 1
        self.struck |= self.left == -1
        return self.left == -1

    def wrap(self, function):
        def faulty(target, *arguments, **keywords):
            if (isinstance(target, int) or str(target).startswith(self.folder)) and self.strikes():
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return function(target, *arguments, **keywords)

        return faulty

    def execute(self, *_):
        if self.strikes():
            raise sqlite3.OperationalError("disk I/O error")

    @contextlib.contextmanager
    def active(self):
        with pytest.MonkeyPatch.context() as patch:
            for owner, name in CALLS:
                patch.setattr(owner, name, self.wrap(getattr(owner, name)))
            sqlalchemy.event.listen(sqlalchemy.Engine, "do_execute", self.execute)
            try:
                yield
            finally:
                sqlalchemy.event.remove(sqlalchemy.Engine, "do_execute", self.execute)


def program(command, log):
    """A trainer that resumes, and an evaluator, whose own reads and writes do not fail."""
    flags = dict(word[2:].partition("=")[::2] for word in command if word.startswith("--"))
    with open(log, "a") as output, open(log.with_name("monitor.csv"), "a+") as steps:
        print("$", *command, file=output)
        steps.write("." * (int(flags.get("num_timesteps", 0)) - steps.tell()))
        print(result := json.dumps({"mean_return": steps.tell()}), file=output)
    return result


@pytest.mark.parametrize("stride", [1, 7], ids=["each", "some"])
@pytest.mark.quick("some")
def test_a_grid(tmp_path, monkeypatch, stride):
    """One run is extended and one is new. With another module, the first is never reused."""
    monkeypatch.setattr(grid_job, "run_program", program)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.chdir(tmp_path)

    def grid(out, steps, seeds):
        flags = [f"--num_timesteps={steps}"]
        return FakeGrid(out, ["maze:make"], {"a": []}, range(seeds), flags, eval_episodes=1)

    Path("maze.py").write_text("REWARD = 1")
    run_grid(grid(tmp_path / "start", 1, 1))
    for at in itertools.count(0, stride):
        out, fault = shutil.copytree(tmp_path / "start", tmp_path / str(at)), Fault(tmp_path, at)
        longer = grid(out, 2, 2)
        with contextlib.suppress(StorageError):
            with fault.active():
                assert not run_grid(longer)
            assert len(list(out.glob("*/*/evaluation.json"))) == 2
        for path in out.glob("*/*/evaluation.json"):
            manifest = json.loads(path.with_name("command.json").read_text())
            steps = int(manifest["given"]["num_timesteps"])
            assert not manifest["finished"] or json.loads(path.read_text())["mean_return"] == steps

        Path("maze.py").write_text("REWARD = 20")
        with pytest.raises((StorageError, UsageError)), Fault(tmp_path, at).active():
            run_grid(longer)
        Path("maze.py").write_text("REWARD = 1")
        assert not run_grid(longer)
        results = [json.loads(path.read_text()) for path in out.glob("*/*/evaluation.json")]
        assert results == [{"mean_return": 2}] * 2
        if not fault.struck:
            break
    assert at > 100


@pytest.mark.parametrize("stride", [1, 101], ids=["each", "some"])
@pytest.mark.quick("some")
def test_a_search(tmp_path, monkeypatch, training, stride):
    """A search of one trial is extended to two."""
    reported, plans = [], [search(trials=count, finalists=1, seeds=1) for count in (1, 2)]
    monkeypatch.setattr(searches.search_report, "write", lambda _, *x: reported.append(x[:2]))
    monkeypatch.setattr(Baseline, "of", lambda *_: plans[0].baseline)
    monkeypatch.setattr(database.time, "sleep", lambda _: None)

    def finish(plan, out):
        searches.run_search(plan, InlineExecutor(), out)
        trials, ranking = reported.pop()
        return [(x.how, x.score) for x in trials], [scores for _, scores in ranking]

    finish(plans[0], tmp_path / "start")
    expected = finish(plans[1], shutil.copytree(tmp_path / "start", tmp_path / "undisturbed"))
    for at in itertools.count(0, stride):
        out, fault = shutil.copytree(tmp_path / "start", tmp_path / str(at)), Fault(tmp_path, at)
        training.tasks.clear()
        with contextlib.suppress(StorageError), fault.active():
            assert finish(plans[1], out) == expected
        assert finish(plans[1], out) == expected
        assert len(training.tasks) <= 3  # The new trial, its fresh seed, and one of them again.
        if not fault.struck:
            break
    assert at > 100
