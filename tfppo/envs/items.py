"""Inputs of any length: the items of a Sequence, and the nodes and the edges of a Graph.

Each leaf is padded with zeros along its first axis, up to a *room*, and a mask tells the real
items. No result depends on the room, but each new one costs a trace, so it grows in a few steps.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from tfppo.envs.spaces import Leaf
from tfppo.resources import Layout

#: The room before any items have been seen, and in the rows that parts are tried on.
FIRST_ROOM = 3

#: By input name.
Rooms = dict[str, int]


@dataclasses.dataclass(frozen=True)
class Items:
    """One set, as the names of its inputs. Those of a Graph's edges include the `links`."""

    name: str
    features: tuple[str, ...]
    #: None for a padded Box, whose padding is the rows of zeros at its end.
    mask: str | None = None
    links: str | None = None
    #: The name of the set that the links refer to.
    nodes: str | None = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.features, *filter(None, (self.links, self.mask)))

    def counts(self, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """[rows]: how many items are real."""
        x = inputs[self.inputs[-1]]
        filled = x.reshape(*x.shape[:2], -1).any(axis=-1)
        return (filled * np.arange(1, x.shape[1] + 1)).max(axis=1, initial=0)


def find_sets(leaves: Iterable[Leaf]) -> dict[str, Items]:
    sets: dict[str, Items] = {}
    for place, group in itertools.groupby(leaves, lambda leaf: leaf.among):
        if place:
            *features, mask = (leaf.name for leaf in group)
            ends = (features.pop(), list(sets)[-1]) if place.part == "edges" else ()
            name = "".join(mask.rsplit("_mask", 1))
            sets[name] = Items(name, tuple(features), mask, *ends)
    return sets


def room_for(count: int) -> int:
    """The least of 3, 4, 6, 8, 12, 16 and so on that holds `count` items."""
    power = 1 << (max(count, FIRST_ROOM) - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def resized(array: np.ndarray, room: int, axis: int = 1) -> np.ndarray:
    """A copy that is cut, or padded with zeros, to that length along the `axis`."""
    result = np.zeros((*array.shape[:axis], room, *array.shape[axis + 1 :]), array.dtype)
    shared = (*[slice(None)] * axis, slice(min(room, array.shape[axis])))
    result[shared] = array[shared]
    return result


def sized(layout: Layout, rooms: Rooms, prefix: str = "") -> Layout:
    """`layout` with the `rooms` as the first axes of those inputs, whose keys have a `prefix`."""
    found = {key: room for name, room in rooms.items() if (key := prefix + name) in layout}
    return {k: ((found[k], *s[1:]) if k in found else s, t) for k, (s, t) in layout.items()}
