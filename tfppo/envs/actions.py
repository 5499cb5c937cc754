"""Any action space as two flat vectors: the choices of discrete heads, and continuous controls."""

import itertools

import numpy as np
from gymnasium import Space, spaces

from tfppo.envs.spaces import categories, leaves
from tfppo.errors import UsageError, brief

#: The most logits and controls in an action.
MAX_OUTPUTS = 2**20


class ActionLayout:
    """Where each leaf of an action space lies in `discrete` [heads] or `continuous` [size].

    Each element of a Discrete, MultiDiscrete or MultiBinary is a head; each of a Box is a control.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves = leaves(space, "action")
        #: By leaf name: `discrete` or `continuous`, and its columns there.
        self.places: dict[str, tuple[str, slice]] = {}
        counts: list[int] = []
        starts: list[int] = []
        binary: list[bool] = []
        low: list[float] = []
        high: list[float] = []
        for leaf in self.leaves:
            size = int(np.prod(leaf.shape))
            if isinstance(leaf.space, spaces.Box):
                self.places[leaf.name] = "continuous", slice(len(low), len(low) + size)
                low.extend(_inwards(leaf.space.low, np.inf))
                high.extend(_inwards(leaf.space.high, -np.inf))
            else:
                self.places[leaf.name] = "discrete", slice(len(counts), len(counts) + size)
                counts.extend(categories(leaf.space)[0])
                starts.extend(categories(leaf.space)[1])
                binary.extend([isinstance(leaf.space, spaces.MultiBinary)] * size)
        if not counts and not low:
            raise UsageError(
                f"The action space {brief(space)} is empty: there is nothing to decide."
            )
        if (outputs := len(counts) * int(max(counts, default=0)) + len(low)) > MAX_OUTPUTS:
            raise UsageError(
                f"The action space needs {outputs:,} outputs, beyond the limit of {MAX_OUTPUTS:,}. "
                "Split a large choice into several, as a MultiDiscrete."
            )
        self.counts, self.starts = np.array(counts, np.int64), np.array(starts, np.int64)
        self.low, self.high = np.array(low, np.float32), np.array(high, np.float32)
        self._binary = np.array(binary, bool)
        #: The heads that are not the bits of a MultiBinary.
        self.choices: list[int] = np.flatnonzero(~self._binary).tolist()
        #: Logits are padded to [heads, width].
        self.heads, self.width, self.size = len(counts), int(max(counts, default=0)), len(low)

    def mask_index(self, mask_size: int) -> np.ndarray:
        """[heads, width]: each logit's entry in the flat mask followed by a True and a False.

        A mask covers the Discrete and MultiDiscrete heads, and may give two entries to each bit of
        a MultiBinary, as sb3-contrib's do.
        """
        covered = ~self._binary | (mask_size == self.counts.sum())
        if mask_size and mask_size != self.counts[covered].sum():
            raise UsageError(
                f"The action mask has {mask_size} entries, but the discrete heads of "
                f"{brief(self.space)} have {self.counts[~self._binary].sum()}. Give one entry per "
                "choice, head by head. A head that depends on earlier ones takes an array of its "
                "own with a row for each, as in ([10], [10, 4]). Note that a Dict sorts its keys."
            )
        index = np.full((self.heads, self.width), mask_size + 1)
        entries = itertools.count()
        for head, count in enumerate(self.counts):
            masked = mask_size and covered[head]
            index[head, :count] = [next(entries) if masked else mask_size for _ in range(count)]
        return index

    def groups(self, mode: str) -> dict[str, slice]:
        """The ratio groups by name, as columns of the heads followed by the controls."""
        end = self.heads + self.size
        if mode == "joint":
            return {"joint": slice(0, end)}
        if mode == "kind":
            kinds = {"discrete": slice(0, self.heads), "continuous": slice(self.heads, end)}
            return {name: part for name, part in kinds.items() if part.stop > part.start}
        groups = {}
        for name, (kind, part) in self.places.items():
            if kind == "continuous":
                groups[name] = slice(self.heads + part.start, self.heads + part.stop)
            else:
                for i, head in enumerate(range(part.start, part.stop)):
                    label = name if part.stop - part.start == 1 else f"{name}_{i}"
                    groups[label] = slice(head, head + 1)
        return groups

    def arbitrary(
        self, legal: np.ndarray, rng: np.random.Generator | None = None
    ) -> dict[str, np.ndarray]:
        """A valid action by leaf name for each row of `legal` [rows, heads, width], with no policy.

        With an `rng`, it is uniform over the legal choices and the bounds. Without, it takes the
        first legal choices and the controls nearest to 0.
        """
        rows, flat = len(legal), {}
        if self.heads:
            scores = legal * (1 + rng.random(legal.shape)) if rng else legal
            flat["discrete"] = scores.argmax(-1) + self.starts
        if self.size:
            controls = np.zeros((rows, self.size))
            if rng:
                bounded = np.isfinite(self.low) & np.isfinite(self.high)
                low, high = np.where(bounded, [self.low, self.high], 0)
                within = rng.uniform(low, high, controls.shape)
                controls = np.where(bounded, within, rng.normal(size=controls.shape))
            flat["continuous"] = controls.clip(self.low, self.high)
        actions = {}
        for leaf in self.leaves:
            kind, columns = self.places[leaf.name]
            values = flat[kind][:, columns].reshape(rows, *leaf.shape)
            actions[leaf.name] = values if leaf.space.dtype.kind == "f" else np.rint(values)
        return actions


def _inwards(bound: np.ndarray, inside: float) -> np.ndarray:
    """A bound as float32, rounded towards `inside` so that clipped actions are in the space."""
    exact = bound.ravel().astype(np.longdouble)
    with np.errstate(over="ignore"):
        rounded = exact.astype(np.float32)
    outside = rounded < exact if inside > 0 else rounded > exact
    return np.where(outside, np.nextafter(rounded, np.float32(inside)), rounded)
