"""tfppo-tune from its arguments to its files, on fake workers."""

import csv
import re

import pytest

from tests.tuning.fakes import FakeWorker, hill
from tfppo.cli import tune
from tfppo.config import flagfile
from tfppo.tuning import session
from tfppo.tuning.worker import Outcome

SEARCH = ["--env=CartPole-v1", "--search=vf_coef=1,3,4", "--trials=5", "--finalists=1", "--seeds=2"]
MARKUP = "=<script>alert(1)</script>"


def test_a_search_writes_its_files_and_resumes_from_its_directory(tmp_path, monkeypatch, capsys):
    def objective(settings):
        return Outcome("failed", cause=MARKUP) if len(worker.tasks) == 2 else hill(settings)

    worker, out = FakeWorker(objective, points=()), tmp_path / "50% {a}?"
    monkeypatch.setattr(session, "ProcessWorker", lambda *_: worker)
    arguments = [*SEARCH, "--jobs=1", f"--out={out}", "--", "--num_timesteps=500", "--lam=0.5"]
    assert tune.main(arguments) == 0
    assert (out / "study.db").stat().st_size

    with (out / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["trial"] for row in rows] == list("01234")
    assert (rows[0]["vf_coef"], rows[0]["score"], rows[1]["cause"]) == ("0.5", "-2.5", f"'{MARKUP}")
    winner = max((row for row in rows if row["score"]), key=lambda row: float(row["score"]))
    best = flagfile.read(out / "best.flags")
    assert (best.vf_coef, best.lam, best.num_timesteps) == (float(winner["vf_coef"]), 0.5, 500)
    assert f"settings of trial {winner['trial']}." in capsys.readouterr().out

    page = (out / "tuning.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data", "data"]

    monkeypatch.setattr("tfppo.tuning.report.page", lambda *_: page)
    runs = len(worker.tasks)
    assert tune.main(arguments) == 0
    assert len(worker.tasks) == runs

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
