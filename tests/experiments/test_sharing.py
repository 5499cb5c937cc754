"""Two processes on one search, in a PostgreSQL server that the test starts on loopback."""

import collections
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def postgresql(request):
    if not request.config.getoption("all_cases"):
        pytest.skip("It starts a database server. Run it with --all_cases.")
    debian = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    if not (control := shutil.which("pg_ctl") or shutil.which("pg_ctl", path=debian)):
        pytest.skip("PostgreSQL is not installed: apt-get install postgresql.")
    user = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    with tempfile.TemporaryDirectory() as folder:  # Only its owner can enter pytest's own.

        def pg_ctl(*arguments):
            command = [control, "--silent", "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True)

        if user:
            shutil.chown(folder, user)
        pg_ctl("initdb", "-o", "--username=tfppo --auth=trust --no-sync --encoding=UTF8")
        options = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
        pg_ctl("start", "--log=server.log", "-o", options)
        try:
            yield f"postgresql+psycopg://tfppo@127.0.0.1:{port}/postgres"
        finally:
            pg_ctl("stop", "--mode=immediate")


@pytest.fixture
def sqlite(request, tmp_path):
    if not request.config.getoption("all_cases"):
        pytest.skip("It starts several interpreters. Run it with --all_cases.")
    return f"sqlite:///{tmp_path}/shared.db"


@pytest.mark.parametrize("database", ["postgresql", "sqlite"])
def test_processes_share_a_search_and_finish_what_a_killed_one_began(database, request, tmp_path):
    url, notes = request.getfixturevalue(database), tmp_path / "notes"
    notes.mkdir()

    def runs_of(process):
        path = notes / str(process.pid)
        return path.read_text().splitlines() if path.exists() else []

    with contextlib.ExitStack() as processes:

        def start(name, hang=0):
            command = [sys.executable, "-m", "tests.experiments.fake_tune", notes, str(hang)]
            command += ["--env=CartPole-v1", "--search=vf_coef=uniform:0:4", "--trials=20"]
            command += ["--seeds=3", "--jobs=1", f"--storage={url}", f"--out={tmp_path / name}"]
            process = processes.enter_context(subprocess.Popen(command, cwd=ROOT))
            processes.callback(process.kill)
            return process

        survivor, victim = start("survivor"), start("victim", hang=3)
        while len(runs_of(victim)) < 3:
            assert survivor.poll() is None and victim.poll() is None
            time.sleep(0.05)
        victim.kill()
        assert survivor.wait(timeout=300) == 0
        latecomer = start("latecomer")
        assert latecomer.wait(timeout=300) == 0

    counts = collections.Counter(runs_of(survivor) + runs_of(victim))
    assert len(counts) == 20 + (1 + 3) * 3
    assert [run for run in counts if counts[run] > 1] == [runs_of(victim)[-1]]
    draws = {run.split()[-1] for run in counts if "seed" not in run}
    assert len(draws) >= 18  # The two did not draw the same settings.
    assert runs_of(latecomer) == []
    for name in ("best.flags", "trials.csv"):
        assert (tmp_path / "survivor" / name).read_text() == (
            tmp_path / "latecomer" / name
        ).read_text()
