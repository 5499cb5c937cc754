"""Copies and jobs on a Ray cluster that is started for these tests, on loopback."""

import importlib
import os
import sys
import time
from contextlib import closing

import psutil
import pytest

from tests.envs.toys import play
from tfppo import Config, make_envs
from tfppo.envs.vector import on_ray
from tfppo.errors import ClusterError
from tfppo.jobs import executors, ray_cluster, worker
from tfppo.jobs.protocol import Job

pytestmark = pytest.mark.filterwarnings("ignore:Environment")

MODULE = """
import sys
from tests.envs.toys import Flaky

class Mine(Flaky):
    def report(self):
        return __file__, "tensorflow" in sys.modules
"""


@pytest.fixture(scope="module")
def ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        with ray_cluster.connected() as ray:
            yield ray


def test_an_address_where_nobody_listens_is_refused_at_once(monkeypatch):
    with pytest.raises(ClusterError, match=r"RAY_ADDRESS=127\.0\.0\.1:0"):
        ray_cluster._connect(importlib.import_module("ray"), "127.0.0.1:0")


def test_all_of_it_in_one_cluster(ray, tmp_path, monkeypatch):
    """One test, since a cluster takes seconds to start."""
    copies_give_the_same_run_and_a_lost_actor_is_a_failed_copy(tmp_path, monkeypatch)
    a_job_that_is_pre_empted_goes_on_from_what_it_saved(tmp_path)
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    pids = {each.pid for each in family}
    sockets = [x for x in psutil.net_connections() if x.pid in pids]
    addresses = {x.laddr.ip.removeprefix("::ffff:") for x in sockets if x.status == "LISTEN"}
    assert addresses == {"127.0.0.1"}
    (server,) = (
        x for x in psutil.process_iter(["name"]) if x.pid in pids and x.info["name"] == "gcs_server"
    )
    assert server.environ()["RAY_AUTH_MODE"] == "token"


def copies_give_the_same_run_and_a_lost_actor_is_a_failed_copy(tmp_path, monkeypatch):
    (tmp_path / "simulator.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    config = Config(seed=0, num_env=2, env_restarts=9, log_path=tmp_path / "run")
    with closing(make_envs("simulator:Mine", config.replace(vectorizer="sync"))) as envs:
        envs.reset()
        expected = play(envs, 24), envs.failures.replaced
    code = on_ray._code()
    monkeypatch.setattr(on_ray, "_code", lambda: code)
    (tmp_path / "simulator.py").unlink()  # As on another machine.
    config = config.replace(vectorizer="ray", env_kwargs={"fault": "dies"})
    with closing(make_envs(sys.modules["simulator"].Mine, config)) as envs:
        envs.reset()
        assert (play(envs, 24), envs.failures.replaced) == expected
        assert expected[1]
        for file, has_tensorflow in envs.call("report"):
            assert not (file.startswith(str(tmp_path)) or has_tensorflow)
    del sys.modules["simulator"]


def a_job_that_is_pre_empted_goes_on_from_what_it_saved(tmp_path):
    def job():
        if worker.checkpoint.exists():
            return worker.checkpoint.read_text(), os.getcwd()
        supervisor = psutil.Process().parent()
        assert supervisor.cmdline()[0].startswith("ray::")
        try:
            supervisor.kill()
            while True:
                time.sleep(0.05)
        finally:
            worker.checkpoint.write_text("saved")

    executor = executors.make_executor(tmp_path / "out", 20, "ray")
    try:
        assert executor.submit(Job(job)).result() == ("saved", os.getcwd())
    finally:
        executor.stop(0)
    assert not list((tmp_path / "out").iterdir())
