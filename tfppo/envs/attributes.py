"""What `set_attr` has changed, and when, so that a resumed run can do the same again."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfppo.aliases import Stored, StoredDict
from tfppo.storage import plain

#: The clock of a change that came before every episode in progress.
PAST = -1


class Change(NamedTuple):
    clock: int
    name: str
    #: One per copy, encoded for a checkpoint.
    values: list[Stored]


class AttributeLog:
    """The latest change of each attribute, and those that episodes in progress have lived under."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        #: How many changes could not be kept.
        self.unrecorded = 0
        #: What evaluation copies are given too, by name, with one value per training copy.
        self.for_evaluation: dict[str, list[object]] = {}

    @property
    def latest(self) -> dict[str, list[Stored]]:
        """The values by attribute, as far as a checkpoint can keep them."""
        return {change.name: change.values for change in self.changes}

    def __contains__(self, name: str) -> bool:
        return any(change.name == name for change in self.changes)

    def add(self, clock: int, name: str, values: Sequence[object], oldest_start: int) -> None:
        """Notes a change. No episode in progress began before the clock read `oldest_start`."""
        try:
            self.changes.append(Change(clock, name, [plain.encode(value) for value in values]))
        except TypeError as error:
            self.changes = [change for change in self.changes if change.name != name]
            if clock != PAST:
                self.unrecorded += 1
                problem = f"A checkpoint will not keep set_attr({name!r}), since {error}."
                warnings.warn(f"{problem} Set it again in a callback's on_start.", stacklevel=3)
        settled = {change.name: change for change in self.changes if change.clock < oldest_start}
        recent = [change for change in self.changes if change.clock >= oldest_start]
        self.changes = [*settled.values(), *recent]

    def settle(self) -> None:
        """Notes that new episodes begin in every copy, after all changes so far."""
        latest = {change.name: change._replace(clock=PAST) for change in self.changes}
        self.changes = list(latest.values())

    def due(self, starts: Sequence[int], clock: int) -> Iterator[tuple[str, dict[int, object]]]:
        """In a replay of episodes that began at `starts`: names and values by copy to set now.

        At `PAST`, that is what each copy had been given when its episode began.
        """
        for change in self.changes:
            yield (
                change.name,
                {
                    copy: plain.decode(change.values[copy])
                    for copy, start in enumerate(starts)
                    if clock == (PAST if change.clock < start else change.clock)
                },
            )

    def state(self) -> StoredDict:
        kept = {name: values for name, values in self.for_evaluation.items() if name in self}
        return {"changes": list(map(list, self.changes)), "for_evaluation": plain.encode(kept)}

    def restore(self, state: StoredDict) -> None:
        self.changes = [Change(*change) for change in state["changes"]]
        self.for_evaluation |= plain.decode(state["for_evaluation"])
