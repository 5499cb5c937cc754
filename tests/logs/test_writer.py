"""Logs that were saved again by a spreadsheet, and then resumed."""

import contextlib
import csv
import itertools
import json

import pytest

from tfppo.envs.episodes import Episode
from tfppo.errors import StorageError, UsageError
from tfppo.logs.writer import LogWriter
from tfppo.storage import files

FORMATS = ("csv", "json", "log")
HISTORY = [
    {"misc/nupdates": n, "misc/total_timesteps": 1024 * n, "eprewmean": n / 3} for n in (1, 2, 3)
]


def writer(path):
    path.mkdir(exist_ok=True)
    return LogWriter(path, FORMATS, [], {"t_start": 1}, rank=0, copies=1)


def update(logs, n):
    episode = Episode(env=0, reward=2000.5 - n, length=1023 + n, info={}, agent_rewards={})
    logs.write_episodes([episode], (n - 1, n + 0.25))
    logs.write_progress(HISTORY[n - 1])


def interrupted(path, edit=lambda path: None):
    """Logs three updates, and resumes after the second."""
    logs = writer(path)
    update(logs, 1)
    update(logs, 2)
    marks = logs.marks()
    update(logs, 3)
    edit(path)
    logs = writer(path)
    logs.rewind(marks, 2.25, FORMATS, 1, HISTORY[:2])
    update(logs, 3)
    return {file.name: file.read_text() for file in path.iterdir()}


def saved_again(change, delimiter=",", pattern="*.csv"):
    def edit(path):
        for file in path.glob(pattern):
            lines = [line for line in file.read_text().splitlines() if not line.startswith("#")]
            header, *rows = csv.reader(lines)
            with file.open("w", encoding="utf-16", newline="") as opened:
                csv.writer(opened, delimiter=delimiter).writerows(change(header, rows))

    return edit


def spelled(marks):
    def change(header, rows):
        table = str.maketrans(",.", marks)
        return [header, *([f"{json.loads(x):,}".translate(table) for x in row] for row in rows)]

    return change


def with_blank_lines(path):
    for file in path.iterdir():
        file.write_text(file.read_text().replace("\n", "\n   \n"))


EDITS = {
    "thousands": saved_again(spelled(",.")),
    "German": saved_again(spelled(".,"), ";"),
    "units": saved_again(lambda header, rows: [header, ["count", "steps", "s"], *rows]),
    "sorted": saved_again(lambda header, rows: [header, *rows[::-1]]),
    "columns moved": saved_again(lambda header, rows: [row[::-1] for row in (header, *rows)]),
    "capitals": saved_again(lambda header, rows: [[name.upper() for name in header], *rows]),
    "blank lines": with_blank_lines,
    "progress lost rows": saved_again(lambda header, rows: [header], pattern="progress.csv"),
    "progress deleted": lambda path: (path / "progress.csv").unlink(),
}


@pytest.mark.parametrize("name", EDITS)
def test_resuming_keeps_every_row_and_value(tmp_path, name):
    whole = writer(tmp_path / "whole")
    for n in (1, 2, 3):
        update(whole, n)
    expected = {file.name: file.read_text() for file in whole.path.iterdir()}
    assert expected["0.0.monitor.csv"].endswith("1998.5,1025,2.25\n1997.5,1026,3.25\n")
    assert interrupted(tmp_path / "run", EDITS[name]) == expected


def test_a_column_of_notes_stays(tmp_path):
    edit = saved_again(lambda header, rows: [["note", *header], *(["a, b", *row] for row in rows)])
    logs = interrupted(tmp_path, edit)
    for name, above in (("progress.csv", 0), ("0.0.monitor.csv", 1)):
        rows = csv.DictReader(logs[name].splitlines()[above:], restval="")
        assert [row["note"] for row in rows] == ["a, b", "a, b", ""]


def test_an_info_key_with_the_name_of_a_column_keeps_its_values(tmp_path):
    first, second = (LogWriter(tmp_path, [], ["t"], {}, rank=0, copies=1) for _ in range(2))
    first.write_episodes([Episode(0, 5.0, 9, info={"t": 7})], (0, 1))
    second.rewind(first.marks(), 1, [], 1, [])
    assert (tmp_path / "0.0.monitor.csv").read_text().endswith("r,l,t,info/t\n5.0,9,1.0,7\n")


def test_progress_that_is_saved_during_the_run_gets_its_style_back(tmp_path):
    logs = writer(tmp_path)
    update(logs, 1)
    EDITS["German"](tmp_path)
    update(logs, 2)
    rows = csv.DictReader((tmp_path / "progress.csv").read_text().splitlines())
    assert [{key: float(cell) for key, cell in row.items()} for row in rows] == HISTORY[:2]


def test_another_file_under_a_logs_name_is_left_alone(tmp_path):
    with pytest.raises(UsageError, match="lost its header"):
        interrupted(tmp_path, lambda path: (path / "progress.csv").write_text("my notes"))
    assert (tmp_path / "progress.csv").read_text() == "my notes"


@pytest.mark.parametrize("failing", range(8))
def test_what_a_full_disk_refused_is_written_once_later(tmp_path, monkeypatch, failing):
    expected = interrupted(tmp_path / "whole")
    logs, calls, append = writer(tmp_path / "run"), itertools.count(), files.append
    update(logs, 1)

    def full(path, data):
        if next(calls) == failing:
            raise StorageError("No space left")
        append(path, data)

    monkeypatch.setattr(files, "append", full)
    for n in (2, 3):
        with contextlib.suppress(StorageError):
            logs.write_episodes([Episode(0, 2000.5 - n, 1023 + n)], (n - 1, n + 0.25))
        with contextlib.suppress(StorageError):
            logs.write_progress(HISTORY[n - 1])
    assert logs.marks()["rows"]["progress.csv"] == 3 and next(calls) > failing
    assert {file.name: file.read_text() for file in logs.path.iterdir()} == expected
