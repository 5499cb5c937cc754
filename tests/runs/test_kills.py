"""SIGKILL, for real: before any checkpoint, inside a save, and during the export."""

from tests.runs.playground import finish, start


def test_killed_runs_end_like_uninterrupted_ones():
    arguments = "--kills=6", "--kinds=recurrent,turn-based", "--", "--eager"
    status, output = finish(start("tools.kill_runs", *arguments))
    assert status == 0, output
    assert output.count("3 kills, 1 during a save: identical") == 2, output
