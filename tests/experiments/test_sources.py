"""Results are not reused once the code or the files that made them have changed."""

import json
import sys
from pathlib import Path

import pytest

from tests.experiments.fakes import FAKE, calls, contents
from tfppo.cli import tune
from tfppo.compare import run_grid
from tfppo.errors import UsageError
from tfppo.experiments import grid as grids
from tfppo.experiments import sources

MAZE = """
import importlib, sys
import gymnasium

sys.path.append("elsewhere")
importlib.import_module("computed")

def make(native, log):
    open("level.json").read()
    open("visits.txt", "a").write("once more")
    return gymnasium.make("CartPole-v1")

def late_in_training():
    from mine import lazy
"""
USED = ["maze.py", "elsewhere/computed.py", "mine/lazy.py", "mine/deep.py", "level.json", "arm.xml"]
KWARGS = json.dumps({"native": "arm.xml", "log": "episodes.log"})


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in [*USED, "mine/__init__.py", "unrelated.py", "episodes.log", "visits.txt"]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("# As it was.\n")
    Path("maze.py").write_text(MAZE)
    Path("mine/lazy.py").write_text("from . import deep\n")
    yield
    for module in ("maze", "computed"):
        sys.modules.pop(module, None)


def edit(name):
    Path(name).write_text(Path(name).read_text() + "# Edited.\n")


def test_a_grid_depends_on_all_that_its_environment_uses(project, grid, monkeypatch, processes):
    monkeypatch.setattr(grids, "TRAINER", FAKE)  # It passes for tfppo-train.
    same = grid(envs=["maze:make"], flags=[f"--env_kwargs={KWARGS}"])
    assert not run_grid(same)
    run = same.cells()[0].path
    recorded = json.loads((run / "command.json").read_text())["sources"]
    modules = ["maze", "computed", "mine", "mine.lazy", "mine.deep"]
    assert set(recorded) == {f"The module {name}" for name in modules} | {
        f"The file {name}" for name in ("level.json", "arm.xml", "episodes.log")
    }
    for name in ("unrelated.py", "elsewhere/computed.py", "level.json"):
        edit(name)
    untouched = contents(run)
    with pytest.raises(
        UsageError, match=r"level\.json has changed; The module computed has changed\n"
    ):
        run_grid(same)
    assert contents(run) == untouched


@pytest.mark.parametrize(
    "name", ["maze.py", "mine/deep.py", "arm.xml", "rival/a/b.bin", "rows.npz"]
)
def test_another_trainers_grid_depends_on_what_its_flags_name(project, grid, name):
    Path("rival/a").mkdir(parents=True)
    Path("rival/a/b.bin").touch()
    Path("rows.npz").touch()
    flags = [f"--env_kwargs={KWARGS}", "--opponent=rival", "--demonstrations=rows.npz"]
    same = grid(envs=["maze:make"], flags=flags)
    run_grid(same)
    edit("unrelated.py")
    run_grid(same)
    assert len(calls(same.cells()[0].path)) == 1
    edit(name)
    with pytest.raises(UsageError, match="has changed"):
        run_grid(same)
    assert "maze" not in sys.modules


def test_a_file_that_the_runs_write_is_no_input(project, grid):
    flags = [f"--env_kwargs={KWARGS}", "--append=episodes.log"]
    for count in (1, 2, 2):
        assert not run_grid(grid(flags=flags, seeds=range(count)))
    assert Path("episodes.log").read_text().count("A run") == 2


def test_an_edit_during_a_grid_starts_no_further_run(project, grid):
    same = grid(envs=["maze:make"], flags=["--append=maze.py"], seeds=[0, 1])
    with pytest.raises(UsageError, match="The module maze has changed since this command started"):
        run_grid(same, jobs=1)
    assert [cell.path.exists() for cell in same.cells()] == [True, False]


def test_a_manifest_without_digests_gets_them(project, grid):
    same = grid(envs=["maze:make"])
    run_grid(same)
    path = same.cells()[0].path / "command.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"sources": None}))
    assert not run_grid(same)
    edit("mine/lazy.py")
    with pytest.raises(UsageError, match=r"mine\.lazy has changed"):
        run_grid(same)


def test_a_flagfiles_code_is_vetted_before_it_is_inspected(project, grid, monkeypatch):
    monkeypatch.setattr(grids, "TRAINER", FAKE)
    Path("theirs.flags").write_text("--wrappers=this:s\n--nosafe_mode\n")
    run_grid(grid(envs=["CartPole-v1"], flags=["--flagfile=theirs.flags"]))
    assert "this" not in sys.modules


def test_a_search_is_refused_after_an_edit(project, training, capsys, monkeypatch):
    monkeypatch.setattr("tfppo.experiments.search_report.write", lambda *_: "")
    arguments = ["--env=maze:make", "--trials=2", "--seeds=2", "--search=vf_coef=1,3", "--out=out"]
    arguments += ["--", f"--env_kwargs={KWARGS}"]
    assert tune.main(arguments) == 0
    edit("mine/deep.py")
    assert tune.main(arguments) == 2
    assert "The module mine.deep has changed" in capsys.readouterr().err


def test_libraries_are_no_sources():
    found = sources.find(
        [("wrappers", "tfppo.examples.blind:x")], sources.Activity({"numpy", "json"})
    )
    assert found.digests == {}
