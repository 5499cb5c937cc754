"""Makes text fit to print: harmless, in the stream's encoding, and of a known width."""

import unicodedata
from typing import TextIO


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot command a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def encodable(text: str, stream: TextIO) -> str:
    """`text` with the characters spelled out that `stream` cannot encode."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def width(text: str) -> int:
    """The columns that `text` takes. A Chinese character takes two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)
