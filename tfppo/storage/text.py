"""Reads the text files that people save."""

import contextlib
import json
from pathlib import Path
from typing import Any

import chardet

from tfppo.errors import UsageError
from tfppo.storage.files import reading

#: What editors and spreadsheets write.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
#: Byte-order marks, zero-width spaces and DOS's end-of-file mark, which nobody sees in an editor.
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


def read_text(path: Path, limit: int, what: str = "") -> str:
    """The text of a file of at most `limit` bytes, with Unix line ends. `what` names its kind."""
    name = f"{what} {path}".lstrip()
    with reading(name), path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"Cannot read {name}: it is larger than the limit of {limit >> 20} MB.")
    detected = chardet.detect(data.rstrip(b"\x1a"), include_encodings=_ENCODINGS, max_bytes=limit)
    if detected["encoding"] is None:
        raise UsageError(f"Cannot read {name}: it is not a text file.")
    text = data.decode(detected["encoding"], errors="replace").translate(_INVISIBLE)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file. Empty if the file is absent, half written or something else."""
    with reading(path), contextlib.suppress(ValueError, RecursionError):
        if path.is_file() and isinstance(found := json.loads(path.read_bytes()), dict):
            return found
    return {}
