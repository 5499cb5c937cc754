"""Nested Gymnasium spaces as flat, named leaves, and as JSON."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import Space, spaces

from tfppo.config.values import MAX_DEPTH
from tfppo.envs import missions
from tfppo.errors import UsageError, brief

MASK = "action_mask"
#: As an `image_layout`: other numbers than bytes are a picture only in up to four channels.
NO_CONVOLUTIONS = "no convolutions"

Path = tuple[str | int, ...]
LeafSpace = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary

_INSTEAD = {
    spaces.Text: "Encode it in a wrapper, as a MultiDiscrete of tokens or a Box of embeddings",
    spaces.Graph: "Only an observation may be one, and not inside a Sequence or a Graph",
    spaces.Sequence: "Only an observation may be one, and not inside a Sequence or a Graph",
    spaces.OneOf: "Turn it into a Tuple of a Discrete choice and every option in a wrapper",
}


class Mission(spaces.MultiBinary):
    """Stands for MiniGrid's space of sentences. Its values are what `missions.encode` gives."""


class Present(spaces.Box):
    """Whether an item of a set is real, and not padding."""


class Links(spaces.Box):
    """The nodes that an edge leads from and to."""


class Place(NamedTuple):
    """Where a set lies: it is the Sequence at `path`, or a `part` of the Graph there."""

    path: Path
    part: str | None
    #: A tuple there holds an array for each part of the items, and not the items.
    in_columns: bool


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of a nested value: its tensor's name, where it is and its space."""

    name: str
    path: Path
    space: LeafSpace
    #: The set that it belongs to. `space` is then that of one item.
    among: Place | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.space)

    @property
    def keys(self) -> set[str]:
        """The names by which a setting may mean it: its own, and its path or a part, as `a/b`."""
        steps = list(map(str, self.path))
        return {self.name, *("/".join(steps[: end + 1]) for end in range(len(steps)))}

    def pick(self, value: Any) -> Any:
        """Its array or, for a leaf of a set, the whole Sequence or Graph."""
        for key in self.among.path if self.among else self.path:
            value = value[key]
        return missions.encode(value) if type(self.space) is Mission else value


def leaves(space: Space, root: str, without: str | None = None) -> list[Leaf]:
    """The leaves in order, named `root_<key>_<key>`, less the top-level key `without`."""
    found = list(_walk(space, root, (), without))
    if len(found) == 1 and isinstance(space, spaces.Dict) and without in space.spaces:
        return [Leaf(root, *found[0])]
    named: dict[str, Leaf] = {}
    for path, leaf_space, among in found:
        name = re.sub(r"\W", "_", "_".join(map(str, (root, *path))), flags=re.ASCII)
        while name.lower() in named or name == MASK:  # TensorFlow ignores case.
            name += "_"
        named[name.lower()] = Leaf(name, path, leaf_space, among)
    return list(named.values())


def _walk(
    space: Space, root: str, path: Path, without: str | None = None, among: Place | None = None
) -> Iterator[tuple[Path, LeafSpace, Place | None]]:
    where = root + "".join(f"[{key!r}]" for key in path)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in _children(space).items():
            if key != without:
                yield from _walk(child, root, (*path, key), among=among)
    elif isinstance(space, spaces.Sequence | spaces.Graph) and not (among or root == "action"):
        for place, item in _sets(space, path):
            own = (*path, place.part) if place.part else path
            yield from () if item is None else _walk(item, root, own, among=place)
            if place.part == "edges":
                yield (*path, "edge_links"), Links(0, 2**31 - 1, (2,), np.int32), place
            yield (*own, "mask"), Present(0, 1, (), cast("Any", np.bool_)), place
    elif isinstance(space, LeafSpace):
        if 0 not in (space.shape or ()):  # There is nothing to see in an empty one.
            yield path, space, among
        elif root == "action":
            raise UsageError(f"{where} has no elements. Remove it from the action space.")
    else:
        instead = _INSTEAD.get(
            type(space), "Convert it to Gymnasium's Box or Discrete in a wrapper"
        )
        named = brief("/".join(map(str, path)))
        drop = f", or leave it out with `drop_inputs='{named}'`" * bool(path and root != "action")
        raise UsageError(
            f"{where} is a {type(space).__name__} space, unsupported. {instead}{drop}."
        )


def _sets(space: spaces.Sequence | spaces.Graph, path: Path) -> list[tuple[Place, Space | None]]:
    """Each with the space of its items."""
    if isinstance(space, spaces.Sequence):
        item = space.feature_space
        return [(Place(path, None, space.stack and isinstance(item, spaces.Tuple)), item)]
    parts = {"nodes": space.node_space, "edges": space.edge_space}
    return [(Place(path, part, True), item) for part, item in parts.items()]


def _children(space: Space) -> dict[str | int, Space]:
    if isinstance(space, spaces.Sequence):
        return _children(space.feature_space)
    if isinstance(space, spaces.Dict):
        return {**space.spaces}  # type: ignore[dict-item]
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def shape_of(space: Space) -> tuple[int, ...]:
    return tuple(map(int, space.shape or ()))


def keys(space: Space, path: Path = ()) -> dict[str, Space]:
    """Every part of a nested space, of whatever kind, by its path as `a/b`."""
    _require_shallow(path)
    found = {"/".join(map(str, path)): space} if path else {}
    for key, child in _children(space).items():
        found |= keys(child, (*path, key))
    return found


def without(space: Space, dropped: Collection[str], path: Path = ()) -> Space:
    """`space` as a policy reads it: each `dropped` part is an empty Box, which has no leaf."""
    _require_shallow(path)
    if path and "/".join(map(str, path)) in dropped:
        return spaces.Box(0, 0, (0,))
    if any(kind.__name__ == "MissionSpace" for kind in type(space).__mro__):
        return Mission(missions.BITS)
    if not _children(space):
        return space
    if isinstance(space, spaces.Sequence):
        return spaces.Sequence(without(space.feature_space, dropped, path), stack=space.stack)
    kept = [(key, without(child, dropped, (*path, key))) for key, child in _children(space).items()]
    if isinstance(space, spaces.Dict):
        return spaces.Dict(kept)  # type: ignore[arg-type]
    return spaces.Tuple(child for _, child in kept)


def _require_shallow(path: Path) -> None:
    if len(path) > MAX_DEPTH:
        raise UsageError(f"The space is nested beyond the limit of {MAX_DEPTH} levels. Flatten it.")


def with_shapes(space: Any, shapes: Mapping[Path, tuple[int, ...]], path: Path = ()) -> Any:
    """`space` with other `shapes` for some leaves. A Box keeps its widest bounds."""
    if path in shapes and isinstance(space, spaces.Box):
        return spaces.Box(space.low.min(), space.high.max(), shapes[path], space.dtype.type)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return spaces.MultiBinary(shapes[path]) if path in shapes else space
    kept = [(k, with_shapes(child, shapes, (*path, k))) for k, child in _children(space).items()]
    if isinstance(space, spaces.Dict):
        return spaces.Dict(kept)  # type: ignore[arg-type]
    return spaces.Tuple(child for _, child in kept)


def map_leaves(space: Space, take: Callable[[Path, Space], object], path: Path = ()) -> Any:
    """A value with the space's nesting, whose leaves come from `take(path, space)`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return take(path, space)
    values = {key: map_leaves(child, take, (*path, key)) for key, child in _children(space).items()}
    return values if isinstance(space, spaces.Dict) else tuple(values.values())


def assemble(space: Space, values: Iterable[object]) -> Any:
    """The `values`, one per leaf and in order, nested like the space."""
    remaining = iter(values)
    return map_leaves(space, lambda *_: next(remaining))


def space_like(value: Any) -> Space:
    """An unbounded space for a value that comes with none, such as an entry of `info`."""
    if isinstance(value, Mapping):
        return spaces.Dict([(key, space_like(child)) for key, child in value.items()])
    return spaces.Box(-np.inf, np.inf, np.shape(value), np.float32)


def stored_dtype(space: LeafSpace) -> np.dtype:
    """A leaf is stored in its own dtype, except that every float is a float32."""
    return np.dtype(np.float32 if np.dtype(space.dtype).kind == "f" else space.dtype)


def categories(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """For each element of a leaf that is not a Box: how many values it has, and the first."""
    if isinstance(space, spaces.MultiBinary):
        size = int(np.prod(space.shape))
        return np.full(size, 2), np.zeros(size, np.int64)
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise TypeError(f"{brief(space)} has no categories.")
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).astype(np.int64), np.ravel(space.start).astype(np.int64)


def is_large(space: Space) -> bool:
    """Whether a leaf has so many categories that an embedding suits it better than one-hot."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return False
    counts = categories(space)[0].astype(float)
    return bool(counts.sum() > 1024 and counts.mean() > 64)


def vocabulary(space: Space) -> int:
    """The vectors in a leaf's embedding. If all of its elements have one range, they share them."""
    counts, starts = categories(space)
    alike = len(set(counts)) == len(set(starts)) == 1
    return int(counts[0]) if alike else sum(map(int, counts))


def is_image(space: Space) -> bool:
    """Whether a leaf is clearly a picture, and not a board or a table."""
    if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4:
        return False
    side = sorted(space.shape)[-2]
    if len(space.shape) == 2:
        return space.dtype == np.uint8 and side >= 32
    return side >= (8 if space.dtype == np.uint8 else 32)


def picture_axes(
    space: LeafSpace, stacked: bool, grids: bool, layout: str
) -> tuple[int, ...] | None:
    """The axes of height, width and then channels, or None if the input is no picture.

    `space` includes the frame stack, if it is `stacked`. With `grids`, small boards count too.
    """
    if not isinstance(space, spaces.Box):
        return None
    shape, rank = space.shape, len(space.shape)
    is_board = rank - stacked in (3, 4) or (rank - stacked == 2 and min(shape[-2:]) >= 3)
    if not (is_image(space) or (is_board and grids)):
        return None
    if rank == 2 or (rank == 3 and stacked):
        first = True  # No channels, or only the stack's.
    elif layout in ("auto", NO_CONVOLUTIONS):
        first = shape[-3] != shape[-2] and (shape[-2] == shape[-1] or shape[-3] < shape[-1])
        if layout == NO_CONVOLUTIONS and space.dtype != np.uint8 and shape[-3 if first else -1] > 4:
            return None
    else:
        first = layout == "channels_first"
    plane = (rank - 2, rank - 1) if first else (rank - 3, rank - 2)
    return (*plane, *(axis for axis in range(rank) if axis not in plane))


def to_json(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[k, to_json(v)] for k, v in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [to_json(child) for child in space.spaces]}
    if isinstance(space, spaces.Sequence):
        return {"type": "Sequence", "item": to_json(space.feature_space), "stack": space.stack}
    if isinstance(space, spaces.Graph):
        edge = None if space.edge_space is None else to_json(space.edge_space)
        return {"type": "Graph", "node": to_json(space.node_space), "edge": edge}
    about = {"shape": list(shape_of(space)), "dtype": np.dtype(space.dtype).name}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **about, "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "Mission" if isinstance(space, Mission) else "MultiBinary", **about}
    counts, starts = categories(space)
    kind = "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
    return {"type": kind, **about, "counts": counts.tolist(), "starts": starts.tolist()}


def from_json(about: dict[str, Any]) -> Space:
    if about["type"] == "Dict":
        return spaces.Dict([(key, from_json(child)) for key, child in about["spaces"]])
    if about["type"] == "Tuple":
        return spaces.Tuple([from_json(child) for child in about["spaces"]])
    if about["type"] == "Sequence":
        return spaces.Sequence(from_json(about["item"]), stack=about["stack"])
    if about["type"] == "Graph":
        return spaces.Graph(from_json(about["node"]), about["edge"] and from_json(about["edge"]))
    shape, dtype = tuple(about["shape"]), about["dtype"]
    if bits := {"MultiBinary": spaces.MultiBinary, "Mission": Mission}.get(about["type"]):
        return bits(shape[0] if len(shape) == 1 else shape)
    if about["type"] == "Discrete":
        return spaces.Discrete(about["counts"][0], start=about["starts"][0], dtype=dtype)

    def array(key: str) -> np.ndarray:
        return np.resize(np.array(about[key], dtype), shape)

    if about["type"] == "Box":
        return spaces.Box(array("low"), array("high"), shape, dtype)
    return spaces.MultiDiscrete(array("counts"), dtype, start=array("starts"))


def _bound(bound: np.ndarray) -> list[float | str]:
    """Flat, as one number if all are equal. JSON has no infinity, so that is text."""
    flat = bound.ravel()
    flat = flat[:1] if (flat == flat[:1]).all() else flat
    return [value if np.isfinite(value) else str(value) for value in flat.tolist()]
