"""Nested Gymnasium spaces as flat, named leaves, and as JSON."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tfppo.config import Config
from tfppo.errors import UsageError

MASK = "action_mask"

Path = tuple[str | int, ...]
LeafSpace = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary

_INSTEAD = {
    spaces.Text: "Encode it in a wrapper, as a MultiDiscrete of tokens or a Box of embeddings",
    spaces.Graph: "Pad its nodes and edges to a fixed number in a wrapper, as a Dict of Boxes",
    spaces.Sequence: "Pad it to a fixed length in a wrapper, as a Box with a MultiBinary mask",
    spaces.OneOf: "Turn it into a Tuple of a Discrete choice and every option in a wrapper",
}


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of a nested value: its tensor's name, where it is and its space."""

    name: str
    path: Path
    space: Any

    def pick(self, value: Any) -> Any:
        for key in self.path:
            value = value[key]
        return value


def leaves(space: Space, root: str, without: str | None = None) -> list[Leaf]:
    """The leaves in order, named `root_<key>_<key>`, less the top-level key `without`."""
    found = list(_walk(space, root, (), without))
    if len(found) == 1 and isinstance(space, spaces.Dict) and without in space.spaces:
        return [Leaf(root, *found[0])]
    named: dict[str, Leaf] = {}
    for path, leaf_space in found:
        name = re.sub(r"\W", "_", "_".join(map(str, (root, *path))), flags=re.ASCII)
        while name.lower() in named or name == MASK:  # TensorFlow ignores case.
            name += "_"
        named[name.lower()] = Leaf(name, path, leaf_space)
    return list(named.values())


def _walk(space: Space, root: str, path: Path, without: str | None) -> Iterator[tuple[Path, Any]]:
    where = root + "".join(f"[{key!r}]" for key in path)
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            if key != without:
                yield from _walk(child, root, (*path, key), None)
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _walk(child, root, (*path, index), None)
    elif isinstance(space, LeafSpace):
        if 0 not in (space.shape or ()):  # There is nothing to see in an empty one.
            yield path, space
        elif root == "action":
            raise UsageError(f"{where} has no elements. Remove it from the action space.")
    else:
        instead = _INSTEAD.get(
            type(space), "Convert it to Gymnasium's Box or Discrete in a wrapper"
        )
        raise UsageError(f"{where} is a {type(space).__name__} space, unsupported. {instead}.")


def assemble(space: Space, take: Callable[[], Any]) -> Any:
    """A value with the space's nesting, whose leaves come from calling `take`, in order."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(child, take) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(child, take) for child in space.spaces)
    return take()


def space_like(value: Any) -> Space:
    """An unbounded space for a value that comes with none, such as an entry of `info`."""
    if isinstance(value, Mapping):
        return spaces.Dict([(key, space_like(child)) for key, child in value.items()])
    return spaces.Box(-np.inf, np.inf, np.shape(value), np.float32)


def stored_dtype(space: Any) -> np.dtype:
    """A leaf is stored in its own dtype, except that every float is a float32."""
    return np.dtype(np.float32 if space.dtype.kind == "f" else space.dtype)


def categories(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each element of a leaf that is not a Box: how many values it has, and the first."""
    if isinstance(space, spaces.MultiBinary):
        size = int(np.prod(space.shape))
        return np.full(size, 2), np.zeros(size, np.int64)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(counts).astype(np.int64), np.ravel(space.start).astype(np.int64)


def is_image(space: Any) -> bool:
    """Whether a leaf is clearly a picture, and not a board or a table."""
    if not isinstance(space, spaces.Box) or not 2 <= len(space.shape) <= 4:
        return False
    side = sorted(space.shape)[-2]
    if len(space.shape) == 2:
        return space.dtype == np.uint8 and side >= 32
    return side >= (8 if space.dtype == np.uint8 else 32)


def picture_axes(space: Any, config: Config) -> tuple[int, ...] | None:
    """The axes of height, width and then channels, or None if the input is no picture.

    `space` includes any frame stack. A `cnn` network takes boards for pictures too.
    """
    if not isinstance(space, spaces.Box):
        return None
    shape, rank, stacked = space.shape, len(space.shape), config.frame_stack > 1
    is_board = rank - stacked in (3, 4) or (rank - stacked == 2 and min(shape[-2:]) >= 3)
    if not (is_image(space) or (is_board and config.network.startswith("cnn"))):
        return None
    if rank == 2 or (rank == 3 and stacked):
        first = True  # No channels, or only the stack's.
    elif config.image_layout == "auto":
        first = shape[-3] != shape[-2] and (shape[-2] == shape[-1] or shape[-3] < shape[-1])
    else:
        first = config.image_layout == "channels_first"
    plane = (rank - 2, rank - 1) if first else (rank - 3, rank - 2)
    return (*plane, *(axis for axis in range(rank) if axis not in plane))


def to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[k, to_json(v)] for k, v in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [to_json(child) for child in space.spaces]}
    about = {"shape": [int(size) for size in space.shape], "dtype": space.dtype.name}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **about, "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", **about}
    counts, starts = categories(space)
    kind = "Discrete" if isinstance(space, spaces.Discrete) else "MultiDiscrete"
    return {"type": kind, **about, "counts": counts.tolist(), "starts": starts.tolist()}


def from_json(about: dict[str, Any]) -> Space:
    if about["type"] == "Dict":
        return spaces.Dict([(key, from_json(child)) for key, child in about["spaces"]])
    if about["type"] == "Tuple":
        return spaces.Tuple([from_json(child) for child in about["spaces"]])
    shape, dtype = tuple(about["shape"]), about["dtype"]
    if about["type"] == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if about["type"] == "Discrete":
        return spaces.Discrete(about["counts"][0], start=about["starts"][0], dtype=dtype)

    def array(key: str) -> np.ndarray:
        return np.resize(np.array(about[key], dtype), shape)

    if about["type"] == "Box":
        return spaces.Box(array("low"), array("high"), shape, dtype)
    return spaces.MultiDiscrete(array("counts"), dtype, start=array("starts"))


def _bound(bound: np.ndarray) -> list[Any]:
    """Flat, as one number if all are equal. JSON has no infinity, so that is text."""
    flat = bound.ravel()
    flat = flat[:1] if (flat == flat[:1]).all() else flat
    return [value if np.isfinite(value) else str(value) for value in flat.tolist()]
