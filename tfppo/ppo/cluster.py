"""What the rest of tfppo knows about other workers. This class is the cluster of one."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar, cast

from tfppo.errors import ClusterError, Error, NonFiniteError

Nest = TypeVar("Nest")
Value = TypeVar("Value")


class Cluster:
    """Every worker must make the same calls, in the same order. Rank 0 is the chief."""

    rank = 0
    size = 1
    #: How much this worker's rows count.
    weight = 1.0

    def sum(self, tensors: Nest) -> Nest:
        """The sum over workers of a nest of tensors of one dtype. XLA cannot compile it."""
        return tensors

    @contextlib.contextmanager
    def exchanging(self) -> Iterator[None]:
        """Around the call of a graph that sums, so that a lost worker is a `ClusterError`."""
        yield

    def gather(self, value: Value) -> list[Value]:
        """Every worker's `value`, by rank: anything that JSON can hold, and arrays."""
        return [value]

    def abandon(self, reason: str) -> None:
        """Ends the others' waiting with a `ClusterError`. No call works after this one."""

    def broadcast(self, value: Value) -> Value:
        """The chief's `value`."""
        return cast("Value", self.gather(value if self.rank == 0 else None)[0])

    @contextlib.contextmanager
    def sharing_failures(self) -> Iterator[None]:
        """A block with exchanges in it. If this worker fails, the others stop waiting for it."""
        try:
            yield
        except (ClusterError, NonFiniteError):
            raise  # They all have it.
        except BaseException as error:
            self.abandon(reason_for(error))
            raise

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """A block of local work. If it fails on one worker, all of them raise, and say why."""
        try:
            yield
        except Exception as error:
            self.gather(reason_for(error))
            raise
        for rank, reason in enumerate(self.gather(None)):
            if reason is not None:
                raise ClusterError(f"Worker {rank} failed: {reason}")


def reason_for(error: BaseException) -> str:
    """One line about `error`, for the other workers."""
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return " ".join(f"{kind}{error}".split())[:1000]
