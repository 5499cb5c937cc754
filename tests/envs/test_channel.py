"""How a process waits for another's message."""

import itertools
import socket
import types

import pytest

from tfppo.envs.vector import channel


def test_waiting_awake_grows_rare_while_it_is_in_vain_and_returns_once_it_pays(monkeypatch):
    clock, yields = itertools.count(step=4e-4), []
    monkeypatch.setattr(channel, "time", types.SimpleNamespace(perf_counter=clock.__next__))
    monkeypatch.setattr(channel, "os", types.SimpleNamespace(sched_yield=lambda: yields.append(1)))

    def waits_awake():
        yields.clear()
        with pytest.raises(TimeoutError):
            receiver.receive(timeout=0)
        return bool(yields)

    ours, theirs = socket.socketpair()
    with ours, theirs:
        receiver, sender = (channel.Channel(end.detach()) for end in (ours, theirs))
        assert [i for i in range(16) if waits_awake()] == [0, 1, 3, 7, 15]
        for message in range(1, 17):
            sender.send(message)
            assert receiver.receive(timeout=1) == message
        assert [waits_awake() for _ in range(3)] == [True, True, False]
