"""What a tracker must do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeAlias

#: The column of a row that is its step.
STEP = "misc/total_timesteps"

#: How a `learn` ended: at its goal, by a signal, or with an error.
Outcome: TypeAlias = Literal["finished", "stopped", "failed"]


class TrackedRun(NamedTuple):
    """`id` is the same for as long as the run is resumed, and `directory` is its `log_path`."""

    id: str
    directory: Path


class Tracker(Protocol):
    """It is made from a `TrackedRun`. What raises is tried again, starting from `open`."""

    #: Where a user finds the open run.
    location: str

    def open(self) -> int:
        """Finds the run or creates it. Returns the last step that it has, or -1."""

    def log_settings(self, settings: Mapping[str, str]) -> None:
        """Records the settings, as the text of their flags. They may differ from earlier ones."""

    def log_rows(self, rows: Sequence[dict[str, float]]) -> None:
        """Records rows of finite numbers, whose steps increase and are beyond those that it has."""

    def log_export(self, folders: Sequence[Path]) -> None:
        """Stores the SavedModel of each policy. They lie in the run's directory."""

    def close(self, outcome: Outcome) -> None:
        """Ends the run, and returns when all of it has arrived. It may be opened again."""
