"""Real processes, joined by TF_CONFIG. Starting them is dear, so each group makes many checks."""

import pytest

from tests.runs.playground import finish, start
from tfppo.cli.local_workers import free_addresses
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


def test_a_chief_comes_first(monkeypatch):
    jobs = '{"worker": ["b:1", "c:1"], "chief": ["a:1"]}'
    monkeypatch.setenv(
        "TF_CONFIG", f'{{"cluster": {jobs}, "task": {{"type": "worker", "index": 1}}}}'
    )
    assert Topology.read() == (("a:1", "b:1", "c:1"), 2)
