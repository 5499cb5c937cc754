"""What `set_attr` and `call` have changed, and when, so that a resumed run can do the same."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tfppo.errors import UsageError
from tfppo.storage import plain

#: The clock of a change that came before every episode in progress.
PAST = -1


class Change(NamedTuple):
    clock: int
    name: str
    #: One per copy, encoded for a checkpoint.
    values: list[Any]


@dataclasses.dataclass
class AttributeLog:
    """The latest change of each attribute, and those that episodes in progress have lived under."""

    changes: list[Change] = dataclasses.field(default_factory=list)
    #: The attributes whose values a checkpoint cannot hold, and how often such a value was set.
    unstored: set[str] = dataclasses.field(default_factory=set)
    unrecorded: int = 0
    unstored_values: dict[str, Sequence[object]] = dataclasses.field(default_factory=dict)
    #: Those that a restored run had and has not been given again.
    missing: set[str] = dataclasses.field(default_factory=set)
    _evaluation: dict[str, list[object]] = dataclasses.field(default_factory=dict)

    @property
    def latest(self) -> dict[str, list[Any]]:
        """The values by attribute, as far as a checkpoint can keep them."""
        self.require_complete()
        return {change.name: change.values for change in self.changes}

    @property
    def for_evaluation(self) -> dict[str, list[object]]:
        """What evaluation copies are given too, by name, with one value per training copy."""
        if not all(self._evaluation.values()):
            self.require_complete()
        return {name: values for name, values in self._evaluation.items() if values}

    def require_complete(self) -> None:
        for name in sorted(self.missing):
            raise UsageError(
                f"This run used set_attr({name!r}) with a value that a checkpoint cannot hold. "
                f"Call agent.envs.set_attr({name!r}, ...) again, before learn() or in a "
                "callback's on_start."
            )

    def __contains__(self, name: str) -> bool:
        return name in self.unstored or any(change.name == name for change in self.changes)

    def add(self, clock: int, name: str, values: Sequence[object], oldest_start: int) -> None:
        """Notes a change. No episode in progress began before the clock read `oldest_start`."""
        self.missing.discard(name)
        try:
            self.changes.append(Change(clock, name, [plain.encode(value) for value in values]))
            self.unstored.discard(name)
            self.unstored_values.pop(name, None)
        except TypeError:
            self.changes = [change for change in self.changes if change.name != name]
            self.unstored.add(name)
            self.unstored_values[name] = values
            self.unrecorded += 1
        settled = {change.name: change for change in self.changes if change.clock < oldest_start}
        recent = [change for change in self.changes if change.clock >= oldest_start]
        self.changes = [*settled.values(), *recent]

    def given_to(self, copy: int) -> list[tuple[str, object]]:
        """What a new copy must be given to take that one's place."""
        given = [(change.name, plain.decode(change.values[copy])) for change in self.changes]
        return given + [(name, values[copy]) for name, values in self.unstored_values.items()]

    def share_with_evaluation(self, name: str, values: Sequence[object]) -> None:
        self._evaluation[name] = list(values)

    def settle(self) -> None:
        """Notes that new episodes begin in every copy, after all changes so far."""
        latest = {change.name: change._replace(clock=PAST) for change in self.changes}
        self.changes = list(latest.values())

    def due(self, starts: Sequence[int], clock: int) -> Iterator[tuple[str, dict[int, object]]]:
        """In a replay of episodes that began at `starts`: names and values by copy to set now.

        At `PAST`, that is what each copy had been given when its episode began.
        """
        for change in self.changes:
            clocks = (PAST if change.clock < start else change.clock for start in starts)
            if copies := [copy for copy, when in enumerate(clocks) if when == clock]:
                yield change.name, {copy: plain.decode(change.values[copy]) for copy in copies}

    def state(self) -> dict[str, Any]:
        unstored, evaluation = self.unstored | self.missing, []
        for name, values in self._evaluation.items():
            try:
                evaluation.append([name, plain.encode(values)])
            except TypeError:
                evaluation.append([name, plain.encode([])])
                unstored.add(name)
        return {
            "changes": list(map(list, self.changes)),
            "for_evaluation": {"dict": evaluation},
            "unstored": sorted(unstored),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.changes = [Change(*change) for change in state["changes"]]
        self._evaluation = plain.decode(state["for_evaluation"]) | self._evaluation
        self.missing = set(state.get("unstored", ())) - self.unstored
