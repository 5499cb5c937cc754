"""What a tracker must do, and the messages between a run and the process that serves it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeAlias, TypedDict

#: The column of a row that is its step.
STEP = "misc/total_timesteps"

#: How a `learn` ended: at its goal, by a signal, or with an error.
Outcome: TypeAlias = Literal["finished", "stopped", "failed"]


class TrackedRun(NamedTuple):
    """`id` is the same for as long as the run is resumed, and `directory` is its `log_path`."""

    id: str
    directory: Path


class Row(NamedTuple):
    """The finite numbers in a row of progress.csv, and its time in seconds since the epoch."""

    step: int
    time: float
    metrics: dict[str, float]


class Tracker(Protocol):
    """A method may take any time, and raise anything. What failed is tried again from `open`."""

    def __init__(self, run: TrackedRun) -> None:
        """Loads the client."""

    def open(self) -> int:
        """Finds the run or creates it. Returns the last step that it has, or -1."""

    def location(self) -> str:
        """Where a user finds the open run."""

    def log_settings(self, settings: Mapping[str, str]) -> None:
        """Records the settings, as the text of their flags. They may differ from earlier ones."""

    def log_rows(self, rows: Sequence[Row]) -> None:
        """Records rows of increasing steps, all beyond those that it has."""

    def log_export(self, folders: Sequence[Path]) -> None:
        """Stores the SavedModel of each policy. They lie in the run's directory."""

    def close(self, outcome: Outcome) -> None:
        """Ends the run, and returns when all of it has arrived. It may be opened again."""


class Request(TypedDict, total=False):
    """A line of JSON to the tracker's process. One that has an `outcome` ends a `learn`."""

    time: float
    settings: Mapping[str, str]
    rows: Sequence[Mapping[str, float]]
    export: Sequence[str]
    outcome: Outcome


class Reply(TypedDict, total=False):
    """A line of JSON back, once the client is loaded and after each attempt.

    `tried` counts the requests so far. Without an `error`, all of those have arrived.
    """

    tried: int
    error: str
    location: str
