"""What a job is, and what it takes to run one somewhere."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from tfppo.errors import Error

Result = TypeVar("Result")


class JobFailed(Error):
    """A job's process died or ran out of time, or a program that it ran failed."""


@dataclasses.dataclass(frozen=True)
class Job(Generic[Result]):
    """A function to call in another process, in the caller's working directory.

    Attributes:
        function: Takes no arguments. It and its result must be picklable.
        log: The file to which its output is appended. If unset, it prints where the caller does.
        environment: Variables for its process, on top of the caller's.
        timeout: The seconds after which it is killed.
        reuse: Jobs with equal values may follow each other in one process. If unset, none may.
    """

    function: Callable[[], Result]
    log: Path | None = None
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    timeout: float | None = None
    reuse: Hashable = None


@dataclasses.dataclass(frozen=True)
class Allotment:
    """What each job gets of a node, and how long it gets to save once it is told to stop."""

    cores: int
    gpus: int
    stop_seconds: float


class Executor(Protocol):
    """Runs up to `slots` jobs at a time. No job outlives the process that submitted it."""

    slots: int

    def cores_each(self, jobs: int) -> int:
        """The cores that each of so many jobs may use."""

    def submit(self, job: Job[Result]) -> Future[Result]:
        """Queues `job`. The future has its result, the error that it raised, or `JobFailed`."""

    def stop(self, seconds: float | None) -> None:
        """Drops the queued jobs, sends the others SIGTERM, and kills them after `seconds`."""
