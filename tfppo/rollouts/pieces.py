"""Smaller passes, once a GPU has run out of memory or sets have outgrown it."""

import dataclasses
import sys
from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

from tfppo.errors import UsageError, brief
from tfppo.rollouts.batches import BatchSettings, ceil_div

Result = TypeVar("Result")


@dataclasses.dataclass
class Pieces:
    """All of an agent's passes share one, so that a single `microbatch_size` repeats the run."""

    #: The most rows in a pass, or None as long as everything has fitted.
    limit: int | None = None
    #: Gives a lower limit, if the sets' present rooms need one.
    refit: Callable[[], int | None] = lambda: None
    #: The rooms that the limit, or the recorded `microbatch_size`, was chosen for.
    rooms: object = None

    def follow(self, rooms: object) -> None:
        if rooms != self.rooms:
            self.limit = min(filter(None, (self.limit, self.refit())), default=None)
            self.rooms = rooms

    def of(self, settings: BatchSettings) -> BatchSettings:
        if not self.limit:
            return settings
        size = min(self.limit, settings.microbatch_size or self.limit)
        return dataclasses.replace(settings, microbatch_size=size)

    def fitting(self, run: Callable[[], Result], rows: Callable[[], int]) -> Result:
        """Calls `run` with half the `rows` until it fits. A failure must change nothing."""
        while True:
            try:
                return run()
            except tf.errors.ResourceExhaustedError as error:
                if (size := rows()) == 1:
                    raise out_of_memory(error, "Use a smaller network or rollout.") from None
            self.limit = ceil_div(size, 2)
            print(
                f"Memory ran out, so a pass now takes at most microbatch_size={self.limit} rows. "
                "The update is the same.",
                file=sys.stderr,
            )


def out_of_memory(error: tf.errors.ResourceExhaustedError, fix: str) -> UsageError:
    return UsageError(f"The device has run out of memory. {fix} ({brief(error.message)})")
