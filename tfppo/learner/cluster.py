"""What the rest of tfppo knows about other workers. This class is the cluster of one."""

from typing import Any, TypeVar

Nest = TypeVar("Nest")


class Cluster:
    """Every worker must make the same calls, in the same order."""

    rank = 0
    size = 1
    #: How much this worker's rows count.
    weight = 1.0

    def sum(self, tensors: Nest) -> Nest:
        """The sum over workers of a nest of tensors of one dtype. Call it eagerly."""
        return tensors

    def gather(self, value: Any) -> list[Any]:
        """Every worker's `value`, by rank: anything that JSON can hold, arrays and bytes."""
        return [value]
