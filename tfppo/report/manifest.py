"""Writes a report's files, and never over a file that tfppo did not write or that was edited.

A hidden manifest in the directory has the digest of each file that was written there.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tfppo.errors import UsageError
from tfppo.storage import files

MANIFEST = ".tfppo-manifest.json"
#: A report with no manifest cannot always show an edit, so a copy of it is kept here.
EARLIER = "earlier_report"
OF_A_SEARCH = ("best.flags", "tuning.html", "trials.csv")
#: The files that go with each page.
_COMPANIONS = {
    "report.html": r"(curves|aggregates|profiles|efficiency|summary|thresholds)\.\w{2,3}",
    "tuning.html": r"best\.flags|trials\.csv",
}


def obstacles(out: Path, names: Iterable[str]) -> dict[str, str]:
    """Those of the files that must not be written, each with the reason."""
    with files.storing(out):
        digests = read(out)
        unlisted = set(_unlisted(out, digests))

    def is_ours(path: Path) -> bool:
        return path in unlisted or _digest(path.read_bytes()) in digests.get(path.name, ())

    return {name: problem for name in names if (problem := files.obstacle(out / name, is_ours))}


def check(out: Path, names: Iterable[str]) -> None:
    """Raises unless all of these files can be written."""
    for problem in obstacles(out, names).values():
        raise UsageError(f"{problem} Move it away, or choose another `out`.")


def write(out: Path, contents: Mapping[str, bytes]) -> None:
    """Replaces no file until all are on the disk, so that a full one leaves the old report."""
    check(out, contents)
    with files.storing(out), contextlib.ExitStack() as stack:
        digests = read(out)
        for path in list(_unlisted(out, digests)):
            with files.replacing(out / EARLIER / path.name) as copy:
                copy.write(path.read_bytes())
            digests[path.name] = [_digest(path.read_bytes())]
        for name, content in contents.items():
            old = (out / name).read_bytes() if (out / name).exists() else b""
            digests[name] = [_digest(content), _digest(old)]  # A kill may leave either.
            file = stack.enter_context(files.replacing(out / name))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        files.write_text(out / MANIFEST, json.dumps(digests, indent=1))


def read(out: Path) -> dict[str, list[str]]:
    """The digests that each file of tfppo's may have. Empty if the manifest is gone or damaged."""
    try:
        return dict(json.loads((out / MANIFEST).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
        return {}


def _unlisted(out: Path, listed: Iterable[str]) -> Iterator[Path]:
    """The files of a report from a release that wrote no manifest, but for those seen to be edited.

    Its page has tfppo's title, and its files that take comments have a digest in a line of theirs.
    """
    title = re.compile(rb"<!DOCTYPE html>.{0,400}<title>tfppo (report|search)<", re.DOTALL)
    for page in (out / name for name in _COMPANIONS.keys() - listed):
        if not (page.is_file() and title.match(page.read_bytes())):
            continue
        for path in out.iterdir():
            if path == page or (re.fullmatch(_COMPANIONS[page.name], path.name) and path.is_file()):
                lines = path.read_bytes().splitlines(keepends=True) or [b""]
                ends = [(lines[0], lines[1:]), (lines[-1], lines[:-1])]
                signed = any(_digest(b"".join(rest))[:12].encode() in end for end, rest in ends)
                if signed or path.suffix not in (".flags", ".md", ".svg", ".tex"):
                    yield path


def _digest(content: bytes) -> str:
    """Git on Windows changes line ends, which is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
