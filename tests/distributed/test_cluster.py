"""Real processes, joined by TF_CONFIG. Starting them is dear, so each group makes many checks."""

import socket

import pytest

from tests.playground import finish, start
from tfppo.cli.local_workers import free_addresses
from tfppo.distributed.topology import Topology
from tfppo.errors import ClusterError


@pytest.mark.parametrize(
    ("size", "checks"),
    [
        (2, "gradient normalisers refusals drift stopping own_parts separate_disks failure"),
        (2, "large_values sparse_gradient compiled_with_unequal_rows death_within_an_update"),
        (3, "large_values gradient idle_worker variants"),
    ],
    ids=["pair", "compiled", "three"],
)
@pytest.mark.quick("pair", "compiled")
def test_workers(size, checks, tmp_path):
    addresses = free_addresses(size)
    texts = [Topology(addresses, rank).text() for rank in range(size)]
    arguments = "tests.lean", "tests.distributed.cluster_checks", tmp_path, *checks.split()
    workers = [start(*arguments, TF_CONFIG=text) for text in texts]
    outputs = [finish(worker)[1] for worker in workers]
    for check in checks.split():
        assert all(f"passed {check}\n" in output for output in outputs), "\n".join(outputs)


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
