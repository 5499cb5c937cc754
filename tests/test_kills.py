"""SIGKILL, for real: before any checkpoint, inside a save, and during the export."""

import pytest

from tests.playground import finish, start


@pytest.mark.parametrize("kind", ["recurrent", "turn-based"])
@pytest.mark.quick("turn-based")
def test_killed_runs_end_like_uninterrupted_ones(kind):
    arguments = "--kills=3", f"--kinds={kind}", "--", "--eager", "--num_layers=0"
    status, output = finish(start("tools.kill_runs", *arguments, "--nminibatches=1"))
    assert status == 0, output
    assert "3 kills, 1 during a save: identical" in output
