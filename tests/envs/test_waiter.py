"""How a process waits for another's message."""

import itertools
import socket
import types

from tfppo.envs.vector import process


def test_waiting_awake_grows_rare_while_it_is_in_vain_and_returns_once_it_pays(monkeypatch):
    clock, yields = itertools.count(step=4e-4), []
    monkeypatch.setattr(process, "time", types.SimpleNamespace(perf_counter=clock.__next__))
    monkeypatch.setattr(process, "os", types.SimpleNamespace(sched_yield=lambda: yields.append(1)))

    def waits_awake():
        yields.clear()
        assert not waiter.readable([ours.fileno()], 0)
        return bool(yields)

    ours, theirs = socket.socketpair()
    with ours, theirs:
        waiter = process.Waiter(spins=True)
        assert [i for i in range(16) if waits_awake()] == [0, 1, 3, 7, 15]
        theirs.send(b"!")
        for _ in range(16):
            assert waiter.readable([ours.fileno()], 1) == [ours.fileno()]
        ours.recv(1)
        assert [waits_awake() for _ in range(3)] == [True, True, False]
