"""The cluster over pipes, with threads for workers."""

import concurrent.futures
import socket

import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tfppo.distributed.local import PIPES, LocalCluster
from tfppo.distributed.topology import Topology


def on_three_workers(work):
    chiefs, others = zip(*(socket.socketpair() for _ in range(2)), strict=True)
    ends = [[end.detach() for end in each] for each in (chiefs, *zip(others))]
    clusters = [LocalCluster(rank, 3, each, 60) for rank, each in enumerate(ends)]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        return list(pool.map(work, clusters))


def test_sums_and_gathers_beyond_a_pipes_size():
    def work(cluster):
        total = cluster.sum({"a": tf.fill((1000, 300), 1.0 + cluster.rank), "b": tf.constant(0.5)})
        return total["a"].numpy(), float(total["b"]), cluster.gather(np.arange(cluster.rank))

    expected = np.full((1000, 300), 6), 1.5, [np.arange(rank) for rank in range(3)]
    np.testing.assert_equal(on_three_workers(work), [expected] * 3)


def test_one_workers_failure_reaches_all():
    def work(cluster):
        if cluster.rank == 1:
            cluster.abandon("out of luck")
        with pytest.raises(tfppo.ClusterError) as caught, cluster.exchanging():
            cluster.sum(tf.ones(2))
        return str(caught.value)

    assert on_three_workers(work) == ["Worker 1 failed: out of luck"] * 3


def test_a_stopped_worker_is_given_up_even_in_the_middle_of_a_message(monkeypatch):
    monkeypatch.setattr("tfppo.distributed.local._a_sibling_is_stopped", lambda: True)
    stopped, own = socket.socketpair()
    with stopped, pytest.raises(tfppo.ClusterError, match="lost its connection to worker 0"):
        LocalCluster(1, 2, [own.detach()], 0.01).gather(np.zeros(10**6))


def test_worker_timeout_is_how_long_a_stopped_worker_is_waited_for(monkeypatch):
    monkeypatch.setattr("tfppo.distributed.local._a_sibling_is_stopped", lambda: True)
    stopped, own = socket.socketpair()
    monkeypatch.setenv("TF_CONFIG", Topology(("localhost:1", "localhost:2"), 1).text())
    monkeypatch.setenv(PIPES, str(own.detach()))
    with stopped, pytest.raises(tfppo.ClusterError, match=r"stood still for 0\.05 s"):
        tfppo.PPO("CartPole-v1", tfppo.Config(worker_timeout=0.05))
