"""tfppo-tune from its arguments to its files, with fake training."""

import csv
import json

import gymnasium
import pytest

from tests.experiments.fakes import hill
from tfppo.cli import tune
from tfppo.config import flagfile

SEARCH = ["--env=CartPole-v1", "--search=vf_coef=1,3,4", "--trials=5", "--finalists=1", "--seeds=2"]


def secretive(key):
    return gymnasium.make("CartPole-v1")


def test_best_metric_ranks_the_trials(tmp_path, training, blank_figures):
    flags = ["--jobs=1", f"--out={tmp_path}", "--", "--num_timesteps=500"]
    assert tune.main([*SEARCH, *flags, "--best_metric=-eplenmean"]) == 0
    assert flagfile.read(tmp_path / "best.flags").vf_coef == 0.5  # The foot of the hill.
    assert "final eplenmean" in (tmp_path / "tuning.html").read_text()


def test_a_search_writes_its_files_and_resumes_from_them(tmp_path, training, blank_figures, capsys):
    def objective(settings):
        if len(training.tasks) == 2:
            raise RuntimeError("The key hunter2 has expired.")
        return hill(settings)

    training.objective, out = objective, tmp_path / "50% {a}?"
    arguments = [*SEARCH, f"--env={__name__}:secretive", "--jobs=1", f"--out={out}", "--"]
    arguments += [
        "--num_timesteps=500",
        "--lam=0.5",
        f"--env_kwargs={json.dumps({'key': 'hunter2'})}",
    ]
    assert tune.main(arguments) == 0

    with (out / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["trial"] for row in rows] == list("01234")
    assert (rows[0]["vf_coef"], rows[0]["score"], rows[1]["ending"]) == ("0.5", "-2.5", "failed")
    winner = max((row for row in rows if row["score"]), key=lambda row: float(row["score"]))
    best = flagfile.read(out / "best.flags")
    assert (best.vf_coef, best.lam, best.num_timesteps) == (float(winner["vf_coef"]), 0.5, 500)
    assert best.env_kwargs == {"key": "hunter2"}
    assert f"trial {winner['trial']}" in capsys.readouterr().out
    for name in ("tuning.html", "trials.csv", "study.db"):
        assert b"hunter2" not in (out / name).read_bytes(), name

    runs = len(training.tasks)
    assert tune.main(arguments) == 0
    assert len(training.tasks) == runs
    assert tune.main([*arguments, '--env_kwargs={"key": "another"}']) == 2
    assert "--env_kwargs was" in capsys.readouterr().err

    edited = (out / "best.flags").read_text() + "--gamma=0.5\n"
    (out / "best.flags").write_text(edited)
    assert tune.main(arguments) == 2
    assert (out / "best.flags").read_text() == edited


@pytest.mark.parametrize(
    "name", ["best.flags", "tuning.html", "trials.csv", "study.db", "output.log"]
)
def test_a_file_of_the_users_is_left_alone(name, tmp_path, capsys):
    (tmp_path / name).write_text("my notes\n")
    assert tune.main([*SEARCH, f"--out={tmp_path}"]) == 2
    assert name in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "my notes\n")]


@pytest.mark.parametrize("url", ["study.db", "nosuchsql://me:secret@/db"])
def test_a_bad_storage_is_refused_without_its_password(url, tmp_path, capsys):
    assert tune.main([*SEARCH, f"--out={tmp_path}", f"--storage={url}"]) == 2
    error = capsys.readouterr().err
    assert "postgresql+psycopg://" in error and "secret" not in error


def test_a_flagfile_may_not_name_a_librarys_function(tmp_path, capsys):
    (tmp_path / "theirs.flags").write_text("--wrappers=os:getcwd")
    assert (
        tune.main([*SEARCH, f"--out={tmp_path}", "--", f"--flagfile={tmp_path}/theirs.flags"]) == 2
    )
    assert "names code" in capsys.readouterr().err
