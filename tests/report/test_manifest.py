"""A report replaces its own files, and no others."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from tfppo.errors import StorageError, UsageError
from tfppo.report import Options, check_report, manifest, write_report

pytestmark = pytest.mark.usefixtures("blank_figures")
RELEASE = Path(__file__).parents[1] / "release/0.2.0"
OBSTACLES = {
    "not a file that tfppo wrote": lambda path: path.write_text("Mine"),
    "link": lambda path: path.symlink_to("elsewhere"),
    "pipe": lambda path: os.mkfifo(path),
    "read-only": lambda path: path.touch(0o444),
    "directory": lambda path: path.mkdir(),
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def copy_of_release(name, out):
    for file, content in contents(RELEASE / name).items():
        (out / file).write_bytes(content)


@pytest.mark.parametrize("problem", OBSTACLES)
@pytest.mark.parametrize("name", ["summary.csv", "report.html", "curves.png", "curves.pdf"])
def test_what_is_in_the_way_is_refused(tmp_path, name, problem):
    OBSTACLES[problem](tmp_path / name)
    with pytest.raises(UsageError, match=f"{name} is .*{problem}"):
        check_report(tmp_path, Options(format="pdf"), ["E"])


def test_a_users_notes_and_an_edited_table_are_left_alone(write_run, tmp_path):
    notes, table = tmp_path / "summary.md", tmp_path / "summary.tex"
    notes.write_text("My notes")
    assert "summary.md is not a file that tfppo" in write_report([write_run("a-0", [1])], tmp_path)
    table.write_bytes(table.read_bytes().replace(b"\n", b"\r\n"))  # As Git on Windows does.
    write_report([write_run("b-0", [2])], tmp_path)
    table.write_text(table.read_text().replace("& b ", "& Ours "))
    assert "summary.tex is not a file that tfppo" in write_report([tmp_path], tmp_path)
    assert ("& Ours " in table.read_text(), notes.read_text()) == (True, "My notes")
    (tmp_path / "summary.csv").write_text("Edited")
    with pytest.raises(UsageError, match="edited"):
        write_report([tmp_path], tmp_path)


def test_a_report_of_0_2_is_replaced_and_kept(write_run, tmp_path):
    copy_of_release("grid", tmp_path)
    (tmp_path / "curves.pdf").write_text("An earlier figure")
    before = contents(tmp_path)
    with open(tmp_path / "summary.md", "a") as notes:
        notes.write("My notes\n")
    text = write_report([write_run("a-0", [1])], tmp_path)
    assert "not updated: curves.pdf" in text
    write_report([tmp_path], tmp_path, options=Options(format="pdf"))
    assert contents(tmp_path / manifest.EARLIER) == {
        name: content for name, content in before.items() if name != "summary.md"
    }
    assert [name for name in before if before[name] in contents(tmp_path)[name]] == ["summary.md"]


def test_a_report_of_0_1_is_replaced(write_run, tmp_path):
    (tmp_path / "curves.png").write_bytes(b"\x89PNG")
    (tmp_path / "summary.csv").write_text("env,variant,seeds,mean,ci_low,ci_high\nE,a,1,9,,\n")
    (tmp_path / "report.html").write_text("<!DOCTYPE html>\n<title>tfppo report</title>\n")
    write_report([write_run("a-0", [1])], tmp_path)
    assert (tmp_path / "summary.csv").read_text().splitlines()[1] == "Env-v0,a,1,1,,"


def test_the_best_flags_of_0_2_are_replaced_unless_edited(tmp_path):
    copy_of_release("search", tmp_path)
    manifest.check(tmp_path, manifest.OF_A_SEARCH)
    with open(tmp_path / "best.flags", "a") as flags:
        flags.write("--lr=1\n")
    with pytest.raises(UsageError, match=r"best\.flags .* edited"):
        manifest.check(tmp_path, manifest.OF_A_SEARCH)


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_after_a_failed_write_each_file_is_whole_and_can_be_replaced(tmp_path, monkeypatch, call):
    old, new, real = {"a": b"1", "b": b"2"}, {"a": b"3", "b": b"4"}, getattr(os, call)
    for successes in range(3):
        out, room = tmp_path / str(successes), [None] * successes
        manifest.write(out, old)

        def fill(*arguments, room=room):
            if not room:
                raise OSError(errno.ENOSPC, "No space left on device")
            room.pop()
            real(*arguments)

        with monkeypatch.context() as patch, pytest.raises(StorageError, match="No space left"):
            patch.setattr(os, call, fill)
            patch.setattr(Path, "replace", lambda *paths: os.replace(*paths))
            manifest.write(out, new)
        assert call == "replace" or contents(out).items() >= old.items()
        manifest.write(out, {"a": b"5", "b": b"6"})
        assert contents(out).keys() == {"a", "b", manifest.MANIFEST}
        shutil.rmtree(out)
