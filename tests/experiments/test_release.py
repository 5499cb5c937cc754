"""The grid and the search that release 0.2.0 wrote are reported on, reused and continued."""

import csv
import shutil
from pathlib import Path

import optuna
import pytest

from tests.experiments.fakes import contents
from tfppo.cli import compare, tune
from tfppo.config import flagfile
from tfppo.experiments import grid_job

RELEASE = Path(__file__).parents[1] / "release/0.2.0"
TINY = "--num_timesteps=128 --num_env=2 --nsteps=32 --num_hidden=8 --noxla --log_format=csv"
GRID = "--envs=CartPole-v1 --seeds=2 --variant=base: --variant=slow:--lr=1e-4 --out=grid"
SEARCH = (
    "--env=CartPole-v1 --trials=3 --finalists=1 --seeds=2 --search=lr=log:1e-4:1e-2 --out=search"
)


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch, blank_figures):
    monkeypatch.chdir(tmp_path)
    for name in ("grid", "search"):
        shutil.copytree(RELEASE / name, name)


def column(path, name):
    with open(path) as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def test_the_grid_is_reused_and_other_settings_are_refused(capsys):
    runs = contents(Path("grid/CartPole-v1"))
    assert compare.main(f"{GRID} -- {TINY}".split()) == 0
    assert "4 finished earlier" in capsys.readouterr().err
    assert column("grid/summary.csv", "mean") == column(RELEASE / "grid/summary.csv", "mean")
    assert compare.main(f"{GRID} -- {TINY} --gamma=0.5".split()) == 2
    assert contents(Path("grid/CartPole-v1")) == runs


def test_a_run_of_the_grid_is_extended(monkeypatch):
    """tfppo-train runs in this process, which has TensorFlow already."""
    from tfppo.cli import train

    def run_program(command, log):
        assert train.main([word for word in command if word.startswith("--")]) == 0

    monkeypatch.setattr(grid_job, "run_program", run_program)
    arguments = f"--envs=CartPole-v1 --seeds=1 --jobs=2 --out=grid -- {TINY} --num_timesteps=192"
    assert compare.main(arguments.split()) == 0
    steps = column("grid/CartPole-v1/base-0/progress.csv", "misc/total_timesteps")
    assert steps == [64, 128, 192]


def test_the_search_is_reused_and_continued(training):
    assert tune.main(f"{SEARCH} -- {TINY}".split()) == 0
    assert not training.tasks
    scores = column(RELEASE / "search/trials.csv", "score")
    assert column("search/trials.csv", "score") == pytest.approx(scores)
    old, new = (flagfile.read(x / "search/best.flags") for x in (RELEASE, Path()))
    assert all(new.as_text()[name] == old.as_text()[name] for name in old.given)

    optuna.load_study(study_name="search", storage="sqlite:///search/study.db").ask()  # Killed.
    assert tune.main(f"{SEARCH} --trials=4 -- {TINY}".split()) == 0
    assert [task.label for task in training.tasks] == ["trial 3"]
    assert column("search/trials.csv", "score") == pytest.approx([*scores, -2.5])
