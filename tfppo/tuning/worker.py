"""What the scheduler and whatever trains for it say to each other."""

import dataclasses
from typing import Literal, Protocol

#: A run reports its metric at this many evenly spaced points.
POINTS = 20

#: `refused` is a mistake in the settings, and `diverged` a loss that was not finite.
Ending = Literal["finished", "diverged", "refused", "failed"]


@dataclasses.dataclass(frozen=True)
class Task:
    """One run. Its `settings` are those that it is given, as the text of their flags."""

    label: str
    settings: dict[str, str]
    metric: str
    score: str


@dataclasses.dataclass(frozen=True)
class Point:
    """The metric once `index` / `POINTS` of the steps are done."""

    index: int
    value: float


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a run ended: with a score, or else with a cause."""

    ending: Ending
    score: float | None = None
    cause: str = ""
    #: Of an error in the user's own code.
    traceback: str = ""
    #: Whether the process that ran it is unfit for another run.
    spent: bool = False


class Worker(Protocol):
    """Trains one run at a time. None of these calls waits for the training."""

    def start(self, task: Task) -> None: ...

    def poll(self) -> Point | Outcome | None:
        """The run's next message, if there is one. After a `Point`, it waits for an `answer`."""

    def answer(self, go_on: bool) -> None: ...

    def close(self) -> None:
        """Drops the run, if there is one. The worker can be started again."""
