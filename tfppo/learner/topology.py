"""This process's place in a cluster, as TensorFlow's TF_CONFIG variable states it."""

import json
import os
import re
from typing import NamedTuple

from tfppo.errors import UsageError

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
