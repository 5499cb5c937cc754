"""Real processes, joined by TF_CONFIG. Starting them is dear, so each group makes many checks."""

import socket

import pytest

from tests.runs.playground import finish, start
from tfppo.cli.local_workers import free_addresses
from tfppo.errors import ClusterError
from tfppo.learner.topology import Topology

CHECKS = {
    2: ["gradient", "normalisers", "refusals", "stopping", "drift", "separate_disks", "failure"],
    3: ["large_values", "gradient", "variants", "idle_worker"],
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    groups = {}

    def of(size):
        if size not in groups:
            addresses, folder = free_addresses(size), tmp_path_factory.mktemp("cluster")
            texts = [Topology(addresses, rank).text() for rank in range(size)]
            arguments = "tests.runs.cluster_checks", folder, *CHECKS[size]
            workers = [start(*arguments, TF_CONFIG=text) for text in texts]
            groups[size] = [finish(worker)[1] for worker in workers]
        return groups[size]

    return of


@pytest.mark.parametrize(("size", "check"), [(n, name) for n in CHECKS for name in CHECKS[n]])
def test_workers(outputs, size, check):
    assert all(f"passed {check}\n" in output for output in outputs(size)), "\n".join(outputs(size))


def test_a_worker_that_never_starts_is_named():
    addresses = free_addresses(2)
    with pytest.raises(ClusterError, match=f"Worker 0 could not reach {addresses[1]} within"):
        Topology(addresses, 0).await_everyone(0.2)


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ClusterError, match=f"Cannot listen on port {port}"):
            Topology((f"127.0.0.1:{port}", *free_addresses(1)), 0).await_everyone(0.2)


def test_a_chief_comes_first(monkeypatch):
    jobs = '{"worker": ["b:1", "c:1"], "chief": ["a:1"]}'
    monkeypatch.setenv(
        "TF_CONFIG", f'{{"cluster": {jobs}, "task": {{"type": "worker", "index": 1}}}}'
    )
    assert Topology.read() == (("a:1", "b:1", "c:1"), 2)
