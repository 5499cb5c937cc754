"""Nested data with arrays, as a zip of JSON and `.npy` files. Nothing in it is ever executed."""

import io
import json
import zipfile
from typing import IO, Any

import numpy as np


def write(file: IO[bytes], data: Any) -> None:
    with zipfile.ZipFile(file, "w") as archive:

        def store(value: Any) -> Any:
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

        def restore(value: dict[str, Any]) -> Any:
            if "$array" not in value:
                return value
            return np.load(io.BytesIO(archive.read(value["$array"])), allow_pickle=False)

        return json.loads(archive.read("data.json"), object_hook=restore)
