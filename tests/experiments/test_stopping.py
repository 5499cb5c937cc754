import contextlib
import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.experiments.fakes import FAKE, calls
from tfppo.compare import run_grid
from tfppo.errors import UsageError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
SCRIPT = (
    "import functools, signal, sys; from tfppo.cli import compare;"
    "signal.signal(signal.SIGINT, signal.default_int_handler);"
    "signal.signal(signal.SIGHUP, signal.SIG_DFL);"
    f"compare.Grid = functools.partial(compare.Grid, trainer={FAKE!r});"
    "sys.exit(compare.main())"
)


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def started(out, flag, *arguments):
    """tfppo-compare, once its first run trains. None of its processes may outlive the block."""
    arguments = ["--envs=E", f"--variant=a:{flag}", "--jobs=1", f"--out={out}", *arguments]
    command = [sys.executable, "-c", SCRIPT, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            assert soon((out / "E/a-0/started").exists)
            children = psutil.Process(process.pid).children(recursive=True)
            yield process
            assert soon(lambda: all(map(has_ended, children)))
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
@pytest.mark.quick("SIGHUP", "SIGKILL")
def test_a_signal_lets_the_runs_checkpoint(tmp_path, name):
    number = getattr(signal, name)
    with started(tmp_path, "--until=9") as process:
        process.send_signal(number)
        if name == "SIGHUP":  # From the shell, and then from the system.
            time.sleep(0.1)
            process.send_signal(number)
        assert process.wait(20) == (-number if name == "SIGKILL" else 128 + number)
    assert (tmp_path / "E/a-0/checkpoint").exists()
    assert not (tmp_path / "E/a-1").exists()


def test_a_live_run_is_not_started_twice(grid, tmp_path):
    with started(tmp_path, "--until=9") as process:
        with pytest.raises(UsageError, match="Another process"):
            run_grid(grid(flags=["--until=9"]))
        process.terminate()
    assert len(calls(tmp_path / "E/a-0")) == 1


def test_a_stalled_run_does_not_outlive_a_killed_grid(tmp_path):
    with started(tmp_path, "--stall", "--stop_seconds=1") as process:
        process.kill()
    assert not json.loads((tmp_path / "E/a-0/command.json").read_text())["finished"]


def test_a_second_interrupt_kills_at_once(tmp_path):
    with started(tmp_path, "--stall") as process:
        process.send_signal(signal.SIGINT)
        assert any(b"Waiting" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130


def test_a_death_and_a_missing_program_are_named(grid):
    assert list(run_grid(grid(flags=["--die"])).values()) == ["Killed by signal 9."]
    (cause,) = run_grid(grid(trainer=["./no-such-trainer"])).values()
    assert cause.startswith("Cannot start ./no-such-trainer")
