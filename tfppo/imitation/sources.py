"""Reads demonstrations as named arrays, from an .npz, a Minari dataset or a dict."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np

from tfppo.errors import Error, UsageError, brief, missing_extra
from tfppo.resources import require_memory
from tfppo.storage import files

if TYPE_CHECKING:
    from minari import EpisodeData, MinariDataset

#: A path, the id of a local Minari dataset, such a dataset, or arrays by name in any nesting.
DemonstrationsLike: TypeAlias = Union[str, Path, Mapping[str, object], "MinariDataset"]
Arrays = dict[str, np.ndarray]


def read_arrays(source: DemonstrationsLike, safe_mode: bool | None) -> Arrays:
    """Nested arrays are named by their paths, as `observations/camera`."""
    if isinstance(source, Mapping):
        return dict(_flattened(source))
    if hasattr(source, "iterate_episodes"):
        return _joined(source.iterate_episodes())
    if not isinstance(source, str | os.PathLike):
        raise UsageError(
            "Demonstrations are a path, a Minari dataset or a dict of arrays, not a "
            f"{type(source).__name__}."
        )
    path = Path(source).expanduser()
    if path.is_file():
        return _from_npz(path)
    if path.suffix.lower() == ".npz":
        raise UsageError(f"There are no demonstrations at {path}.")
    return _from_minari(path, safe_mode)


def _from_npz(path: Path) -> Arrays:
    try:
        with files.reading(path), zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        require_memory(f"{path}", 2 * size, "unpacked and converted", "Use a part of it.")
        with files.reading(path), np.load(path, allow_pickle=False) as members:
            return {name: np.asarray(members[name]) for name in members}
    except Error:
        raise
    except Exception as error:  # Damage can surface as almost any error of zipfile or NumPy.
        if "allow_pickle" in str(error):
            raise UsageError(
                f"{path} holds Python objects, which are never unpickled. Save plain arrays, one "
                "for each part of a nested space: observations/camera, observations/speed."
            ) from None
        raise UsageError(f"Cannot read {path} as an .npz file: {brief(error)}.") from None


def _from_minari(path: Path, safe_mode: bool | None) -> Arrays:
    try:
        import minari
        from minari.dataset.minari_storage import MinariStorage
        from minari.storage import get_dataset_path
    except ImportError:
        raise missing_extra(f"{path} is no .npz file, and a Minari dataset", "minari") from None
    folder = path if path.is_dir() else Path(get_dataset_path(path.as_posix()))
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not (folder / "metadata.json").is_file():
        raise UsageError(
            f"{path} is neither an .npz file nor a Minari dataset, here or among the local ones. "
            "Nothing is downloaded: use `minari download` for that."
        )
    try:
        described = MinariStorage.read_raw_metadata(folder).keys()
        if safe_mode is not False and not {"observation_space", "action_space"} <= described:
            raise UsageError(f"Opening {path} runs code. If you trust it, set `safe_mode=False`.")
        return _joined(minari.MinariDataset(folder).iterate_episodes())
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise UsageError(f"Cannot read the Minari dataset {path}: {brief(error)}") from None


def _joined(episodes: Iterable["EpisodeData"]) -> Arrays:
    """Minari also keeps each episode's final observation and info, on which nobody acted."""
    names = ("observations", "actions", "rewards", "terminations", "infos")
    parts: list[Arrays] = []
    for episode in episodes:
        steps, arrays = len(episode.rewards), _flattened({k: getattr(episode, k) for k in names})
        parts.append({name: x[:steps] for name, x in arrays if x.ndim})
        parts[-1]["episode_starts"] = np.arange(steps) == 0
    if not parts:
        raise UsageError("The Minari dataset has no episodes.")
    joined = {}
    for name in parts[0]:  # An entry of the infos may come and go, or change its shape.
        shapes = {part[name].shape[1:] if name in part else None for part in parts}
        if len(shapes) == 1:
            joined[name] = np.concatenate([part[name] for part in parts])
    return joined


def _flattened(nested: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(nested, Mapping | tuple):
        for key, part in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
            yield from _flattened(part, (*path, str(key)))
    elif nested is not None:
        try:
            yield "/".join(path), np.asarray(nested)
        except ValueError:
            if path[0] not in ("info", "infos"):
                raise UsageError(f"The rows of {'/'.join(path)} differ in their shapes.") from None
