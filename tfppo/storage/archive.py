"""Nested data with arrays, as a zip of JSON and `.npy` files. Nothing in it is ever executed."""

import io
import json
import math
import zipfile
from typing import IO, Any

import numpy as np

from tfppo.resources import require_memory


def write(file: IO[bytes], data: object) -> None:
    with zipfile.ZipFile(file, "w") as archive:

        def store(value: object) -> object:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray):
                raise TypeError(f"Cannot store a {type(value).__name__}.")
            name = f"{len(archive.filelist)}.npy"
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, value, allow_pickle=False)
            return {"$array": name}

        archive.writestr("data.json", json.dumps(data, default=store))


def read(file: IO[bytes]) -> Any:
    """The data. Every member's checksum is verified, and tuples come back as lists."""
    with zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
        require_memory("The file", size, "unpacked", "Open it on a larger machine.")
        arrays: dict[str, np.ndarray] = {}

        def restore(value: dict[str, Any]) -> object:
            if "$array" not in value:
                return value
            if (name := value["$array"]) not in arrays:
                arrays[name] = _array(archive.read(name))
            return arrays[name]

        return json.loads(archive.read("data.json"), object_hook=restore)


def _array(data: bytes) -> np.ndarray:
    """NumPy would allocate whatever a header claims, so the claim is compared with the data."""
    file = io.BytesIO(data)
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read_header = (
        np.lib.format.read_array_header_1_0
        if first_version
        else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_header(file)
    if math.prod(shape) * dtype.itemsize > len(data):
        raise ValueError("an array is shorter than its header says")
    return np.load(io.BytesIO(data), allow_pickle=False)


def to_bytes(data: object) -> bytes:
    write(file := io.BytesIO(), data)
    return file.getvalue()


def from_bytes(content: bytes) -> Any:
    return read(io.BytesIO(content))
