"""This process's place in a cluster, as TensorFlow's TF_CONFIG variable states it."""

import json
import os
import re
import socket
import time
from typing import NamedTuple

from tfppo.errors import ClusterError, UsageError

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class Topology(NamedTuple):
    #: `host:port` by rank.
    addresses: tuple[str, ...]
    rank: int

    @classmethod
    def read(cls) -> "Topology | None":
        """None unless TF_CONFIG names several workers. A `chief` comes before the `worker`s."""
        try:
            described = json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}")
            jobs = described.get("cluster", {})
            tasks = [(job, i) for job in ("chief", "worker") for i in range(len(jobs.get(job, ())))]
            if others := jobs.keys() - {"chief", "worker"}:
                raise ValueError(f"tfppo has no use for a {min(others)} job")
            addresses = tuple(jobs[job][i] for job, i in tasks)
            if not all(re.fullmatch(r"\S+:\d+", address) for address in addresses):
                raise ValueError("every address must be host:port")
            if len(set(addresses)) < len(addresses):
                raise ValueError("two workers have the same address")
            if len(addresses) < 2:
                return None
            task = described["task"]["type"], int(described["task"].get("index", 0))
            if task not in tasks:
                raise ValueError(f"the cluster has no {task[0]} {task[1]}")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"TF_CONFIG cannot be used: {cause}. Write {_EXAMPLE}.") from None
        return cls(addresses, tasks.index(task))

    def text(self) -> str:
        """The TF_CONFIG that reads back as this."""
        task = {"type": "worker", "index": self.rank}
        return json.dumps({"cluster": {"worker": self.addresses}, "task": task})

    def await_everyone(self, seconds: float) -> None:
        """Holds this worker's port open until it has seen every other's open. No data is sent.

        TensorFlow's own wait has no limit, hears no signal and does not say who is missing.
        """
        places = {address: _place(address) for address in self.addresses}
        own, deadline = self.addresses[self.rank], time.monotonic() + seconds
        with _listening(*places.pop(own)):
            while places := {key: place for key, place in places.items() if not _is_open(place)}:
                if time.monotonic() > deadline:
                    raise ClusterError(
                        f"Worker {self.rank} could not reach {', '.join(places)} within "
                        f"{seconds:g} s. Start the same command on every host, check TF_CONFIG and "
                        "the firewall, or raise `worker_timeout`."
                    )
                time.sleep(0.1)


def _place(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _listening(host: str, port: int) -> socket.socket:
    """A host may be known by an address that is not its own, so only loopback is taken as given."""
    local = host == "localhost" or host.startswith("127.")
    both = not local and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    try:
        return socket.create_server(
            (host if local else "", port), family=family, backlog=4096, dualstack_ipv6=both
        )
    except (OSError, OverflowError) as error:
        raise ClusterError(
            f"Cannot listen on port {port}: {error}. End the worker that has it, or choose another."
        ) from None


def _is_open(place: tuple[str, int]) -> bool:
    try:
        socket.create_connection(place, timeout=2).close()
    except (OSError, OverflowError):
        return False
    return True
