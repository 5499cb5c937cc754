"""Ends a text file with its checksum in a comment, which tells later whether it was edited."""

import hashlib

SOFTWARE = "tfppo-report"
#: By the suffix of a file's name.
COMMENTS = {".tex": "% {}\n", ".md": "<!-- {} -->\n", ".svg": "<!-- {} -->\n"}


def stamped(content: bytes, suffix: str) -> bytes:
    """`content` ends with a line end. Formats that have no comments stay as they are."""
    if suffix not in COMMENTS:
        return content
    checksum = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12]
    return content + COMMENTS[suffix].format(f"Written by {SOFTWARE}, {checksum}").encode()


def is_intact(content: bytes, suffix: str) -> bool:
    """Whether `content` is what `stamped` gave, apart from its kind of line end."""
    content = content.replace(b"\r\n", b"\n")
    body = b"".join(content.splitlines(keepends=True)[:-1])
    return content == stamped(body, suffix)
