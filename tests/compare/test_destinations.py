import base64
import errno
import os

import pytest

from tests.compare.fakes import contents
from tfppo.compare.report import write_report
from tfppo.errors import StorageError, UsageError

REPORT = ["summary.csv", "report.html", "curves.png", "curves.csv"]
RUN = ["E/base-1/command.json", "E/base-1/evaluation.json", "E/base-1/output.log"]
OBSTACLES = {
    "not a file that tfppo wrote": lambda path: path.write_text(
        '{"mean_return": 1, "episodes": 5}'
    ),
    "link": lambda path: path.symlink_to("elsewhere"),
    "pipe": lambda path: os.mkfifo(path),
    "read-only": lambda path: path.touch(0o444),
    "directory": lambda path: path.mkdir(),
}


@pytest.mark.parametrize("problem", OBSTACLES)
@pytest.mark.parametrize("name", REPORT + RUN)
def test_what_is_in_the_way_is_refused_before_any_run(main, tmp_path, capsys, name, problem):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    OBSTACLES[problem](tmp_path / name)
    untouched = contents(tmp_path)
    assert main("--envs=E", "--seeds=2") == 2
    path, _, cause = capsys.readouterr().err.partition(" is ")
    assert path.endswith(name)
    assert problem in cause
    assert contents(tmp_path) == untouched


@pytest.mark.parametrize(
    ("name", "message"), [("E", "not a directory"), ("E/base-0/monitor.csv", "did not write")]
)
def test_a_runs_place_is_taken(main, tmp_path, capsys, name, message):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("Mine")
    assert main("--envs=E") == 2
    assert message in capsys.readouterr().err


def test_a_report_replaces_one_of_the_release_but_not_an_edited_one(write_run, tmp_path):
    run, png = write_run("a-0", [1]), b"\x89PNG"
    (tmp_path / "curves.png").write_bytes(png)
    (tmp_path / "summary.csv").write_text("env,variant,seeds,mean,ci_low,ci_high\nE,a,1,9,,\n")
    (tmp_path / "report.html").write_text(
        "<!DOCTYPE html>\n<title>tfppo report</title>\n"
        f'<img src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    )
    write_report([run], tmp_path)
    (tmp_path / "report.html").unlink()
    write_report([run], tmp_path)
    with open(tmp_path / "summary.csv", "a") as summary:
        summary.write("My notes\n")
    with pytest.raises(UsageError, match="edited"):
        write_report([run], tmp_path)


@pytest.mark.usefixtures("blank_figures")
def test_a_full_disk_leaves_the_whole_old_report(write_run, tmp_path, monkeypatch):
    write_report([write_run("a-0", [1])], tmp_path)
    write_run("b-0", [2])
    untouched, room = contents(tmp_path), [1, 2]

    def fill(descriptor):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()

    monkeypatch.setattr(os, "fsync", fill)
    with pytest.raises(StorageError, match="No space left"):
        write_report([tmp_path], tmp_path)
    assert contents(tmp_path) == untouched


def test_any_legal_path_works(main, tmp_path, capsys):
    out = tmp_path / "old[1]" / "a\\b c,d" / "实验*"
    for _ in range(2):
        assert main("--envs=E", "--seeds=1", "--eval_episodes=1", f"--out={out}") == 0
    assert "1 finished earlier" in capsys.readouterr().err
    assert (out / "summary.csv").read_text().splitlines()[1] == "E,base,1,0,,"
