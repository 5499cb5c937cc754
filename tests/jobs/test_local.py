"""Jobs in real processes."""

import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tfppo.jobs.local import LocalExecutor
from tfppo.jobs.protocol import Job, JobFailed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sends signals, and calls libc")


@pytest.fixture
def executor():
    yield (executor := LocalExecutor(1))
    executor.stop(0)


def has_ended(pid, seconds=20):
    deadline = time.monotonic() + seconds
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    return True


def stall():
    """Starts a child, and then keeps every other thread of Python's from running."""
    child = subprocess.Popen(["sleep", "600"])
    print(os.getpid(), child.pid, flush=True)
    ctypes.PyDLL(None).sleep(600)


def test_a_process_serves_jobs_of_one_kind_until_it_dies(executor):
    def run(function=os.getpid, reuse=1):
        return executor.submit(Job(function, reuse=reuse)).result()

    first = run()
    assert run() == first
    with pytest.raises(JobFailed, match="SIGKILL"):
        run(functools.partial(signal.raise_signal, signal.SIGKILL))
    second, third = run(), run(reuse=2)
    assert len({first, second, third}) == 3 and has_ended(second)
    with pytest.raises(ZeroDivisionError):
        run(functools.partial(divmod, 1, 0), reuse=2)


def test_a_job_gets_its_variables_and_log_and_no_module_of_the_directory(
    tmp_path, monkeypatch, executor
):
    monkeypatch.chdir(tmp_path)
    if sys.version_info >= (3, 11):
        (tmp_path / "argparse.py").write_text("raise SystemExit")
    before = dict(os.environ)
    show = functools.partial(os.system, "echo $COLOUR$PYTHONSAFEPATH $(pwd -P)")
    executor.submit(Job(show, tmp_path / "log", {"COLOUR": "red"})).result()
    assert (tmp_path / "log").read_text() == f"red {tmp_path}\n"
    assert os.environ == before


def test_a_job_that_hangs_fails_at_its_timeout(executor):
    with pytest.raises(JobFailed, match=r"limit of 0\.2 seconds"):
        executor.submit(Job(functools.partial(time.sleep, 600), timeout=0.2)).result()


def test_a_stalled_job_and_its_child_end_with_a_killed_parent():
    script = f"from {__name__} import *;LocalExecutor(1).submit(Job(stall)).result()"
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        try:
            pids = list(map(int, parent.stdout.readline().split()))
        finally:
            parent.kill()
    assert len(pids) == 2 and all(map(has_ended, pids))
