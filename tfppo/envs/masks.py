"""Action masks: the forms that they are given in, and those with a row for each earlier choice."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tfppo.envs.actions import MAX_OUTPUTS, ActionLayout
from tfppo.errors import UsageError

#: For each head, the earlier heads that its mask has an axis for. Empty if no head has any.
Parents = tuple[tuple[int, ...], ...]


class Tables:
    """Flat masks and logits as a table for each head, [choices of each parent..., own choices].

    If the first head `points`, its count is whatever the width of a flat array implies. Methods
    that take `xp` work on NumPy's arrays, and with `keras.ops` on tensors.
    """

    def __init__(self, actions: ActionLayout, parents: Parents, mask_size: int, points: bool):
        self.counts, self.points = actions.counts.tolist(), points
        self.heads: Sequence[int] = range(actions.heads)
        self.parents = parents or ((),) * actions.heads
        #: The heads that a mask has entries for. It may leave out the bits of a MultiBinary.
        self.masked = self.heads if mask_size == self.size(self.heads) else actions.choices
        #: For each head, the earlier ones that it or a later one depends on: the axes of its table.
        self.contexts = [
            sorted({parent for each in self.parents[head:] for parent in each if parent < head})
            for head in range(actions.heads + 1)
        ]
        #: The axes of each batch of tables that the next does not have.
        self.dropped = [
            [i + 1 for i, x in enumerate([*context, head]) if x not in self.contexts[head + 1]]
            for head, context in enumerate(self.contexts[:-1])
        ]
        for head in self.heads:
            if math.prod(self.counts[x] for x in (*self.contexts[head], head)) > MAX_OUTPUTS:
                raise UsageError(
                    f"The action masks link over {MAX_OUTPUTS:,} combinations of choices at head "
                    f"{head}. Put each head straight after those that it depends on."
                )

    def shape(self, head: int, count: Any = None) -> list[Any]:
        """Of one table, with 1 for a head that is not its parent. `count` is the first head's."""
        counts = self.counts if count is None else [count, *self.counts[1:]]
        earlier = (counts[x] if x in self.parents[head] else 1 for x in self.contexts[head])
        return [*earlier, counts[head]]

    def size(self, heads: Sequence[int], count: Any = None) -> Any:
        counts = self.counts if count is None else [count, *self.counts[1:]]
        return sum(math.prod(counts[x] for x in (*self.parents[head], head)) for head in heads)

    def count(self, heads: Sequence[int], size: Any) -> Any:
        """The first head's count, if those `heads` have `size` entries."""
        if not self.points:
            return self.counts[0]
        fixed = self.size(heads, 0)
        return (size - fixed) // (self.size(heads, 1) - fixed)

    def fits(self, size: int) -> bool:
        """Whether a flat mask may have that many entries."""
        count = self.count(self.masked, size)
        return bool(count >= 0 and size == self.size(self.masked, count))

    def split(self, flat: Any, heads: Sequence[int], xp: ModuleType = np) -> dict[int, Any]:
        rows, size = xp.shape(flat)
        count, start, tables = self.count(heads, size), 0, {}
        flat = xp.reshape(flat, (rows, self.size(heads, count)))  # Fails if no count fits.
        for head in heads:
            stop = start + self.size([head], count)
            tables[head] = xp.reshape(flat[:, start:stop], (rows, *self.shape(head, count)))
            start = stop
        return tables

    def resized(self, mask: Any, count: Any, xp: ModuleType = np) -> Any:
        """A batch of flat masks for another `count` of the first head. New choices are illegal."""
        rows, parts = xp.shape(mask)[0], []
        for head, table in self.split(mask, self.masked, xp).items():
            size, flat = self.size([head], count), xp.reshape(table, (rows, -1))
            parts.append(xp.concatenate([flat, xp.zeros((rows, size), "bool")], 1)[:, :size])
        return xp.concatenate(parts, 1)

    def legal(self, mask: Any, xp: ModuleType = np) -> list[Any]:
        """Each head's table, in which a choice that no legal action goes on from is illegal too."""
        given, rows = self.split(mask, self.masked, xp), xp.shape(mask)[0]
        tables = [
            given[head] if head in given else xp.ones((rows, *self.shape(head)), "bool")
            for head in self.heads
        ]
        for head in reversed(self.heads[:-1]):
            goes_on = xp.any(tables[head + 1], -1)
            for axis in self.dropped[head]:
                goes_on = xp.expand_dims(goes_on, axis)
            tables[head] = tables[head] & goes_on
        return tables

    def narrowed(self, mask: np.ndarray, scores: np.ndarray | None) -> np.ndarray:
        """[rows, heads, width]: legal choices that go together in any combination.

        So a parent is left one: the first, or that with the highest of the `scores`.
        """
        tables, rows, chosen = self.legal(mask), np.arange(len(mask)), list[np.ndarray]()
        legal = np.zeros((len(mask), len(tables), max(x.shape[-1] for x in tables)), bool)
        for head, table in enumerate(tables):
            axes = zip(self.contexts[head], table.shape[1:-1], strict=True)
            own = table[(rows, *(chosen[x] % size for x, size in axes))]
            legal[:, head, : own.shape[1]] = own
            liked = 1 if scores is None else 1 + scores[:, head]
            chosen.append(np.argmax(legal[:, head] * liked, -1))
            if head in self.contexts[head + 1]:
                legal[:, head] &= np.arange(legal.shape[2]) == chosen[head][:, None]
        return legal


def layout_of(mask: Any, actions: ActionLayout, points: bool) -> tuple[int, Parents]:
    """The flat size of masks like this one at the declared counts, and its heads' parents."""
    arrays = mask_parts(mask, actions.space)
    size, parents = sum(array.size for array in arrays), _parents(arrays, actions, points)
    if arrays and actions.heads and (parents or points):
        tables = Tables(actions, parents, size, points)
        if tables.fits(size):
            return tables.size(tables.masked), parents
    actions.mask_index(size)  # Refuses a mask of the wrong size.
    return size, ()


def _parents(arrays: list[np.ndarray], actions: ActionLayout, points: bool) -> Parents:
    """Reads off the shapes of a mask's arrays which heads depend on which."""
    counts = actions.counts.tolist()
    if points and arrays and counts:
        counts[0] = arrays[0].size
    for heads in (range(actions.heads), actions.choices):
        edges = list(itertools.accumulate((counts[head] for head in heads), initial=0))
        starting, seen, found = dict(zip(edges, heads, strict=False)), 0, {}
        for array in arrays:
            head = starting.get(seen, 0)
            if head and (readings := _readings(array.shape, counts[: head + 1], actions.counts)):
                found[head] = readings
            seen += counts[head] if head in found else array.size
        if not found or seen != edges[-1]:
            continue
        for head in (head for head, readings in found.items() if len(readings) > 1):
            one, other, *_ = found[head]
            raise UsageError(
                f"The mask of head {head} could have its rows for the heads {list(one)} or "
                f"{list(other)}. Give it an axis for every earlier head, of length 1 for those "
                "that it does not depend on."
            )
        return tuple(found.get(head, [()])[0] for head in range(actions.heads))
    return ()


def _readings(
    shape: tuple[int, ...], counts: list[int], declared: np.ndarray
) -> list[tuple[int, ...]]:
    """The parents that the last of some heads may have, if its mask has this `shape`."""
    found = set()
    if shape[-1:] == (counts[-1],):
        for heads in itertools.combinations(range(len(counts) - 1), len(shape) - 1):
            axes = list(zip(heads, shape[:-1], strict=True))
            if all(size in (1, counts[head]) for head, size in axes):
                found.add(tuple(x for x, size in axes if size == counts[x] and declared[x] > 1))
    return sorted(found - {()})


def mask_parts(mask: Any, space: Space | None = None, batched: bool = False) -> list[Any]:
    """The arrays of a mask, in the order of the heads. In a batch, only dicts and tuples nest."""
    if mask is None:
        return []
    if isinstance(mask, Mapping):
        keys = space.spaces if isinstance(space, spaces.Dict) else dict.fromkeys(mask)
        return [x for key, own in keys.items() for x in mask_parts(mask.get(key), own, batched)]
    if batched and not isinstance(mask, tuple):
        return [mask]
    with contextlib.suppress(ValueError):  # Its parts have different shapes.
        if not batched and ((array := np.asarray(mask)).dtype != object or not np.iterable(mask)):
            return [array]
    mask, own = list(mask), space.spaces if isinstance(space, spaces.Tuple) else ()
    pairs = zip(mask, own if len(own) == len(mask) else [None] * len(mask), strict=True)
    return [x for part, child in pairs for x in mask_parts(part, child, batched)]


def flatten_mask(mask: Any, space: Space | None = None) -> np.ndarray:
    """One mask as a flat array, from an array, one array per head, or the action's own nesting."""
    if isinstance(mask, np.ndarray) and mask.dtype != object:
        return mask.ravel()
    return np.concatenate([np.zeros(0, bool), *mask_parts(mask, space)], axis=None)
