"""A run's command.json: what a grid asked of the trainer, and whether the trainer finished."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from tfppo.compare import flags, layout
from tfppo.compare.flags import Flags
from tfppo.storage import files


@dataclasses.dataclass(frozen=True)
class Record:
    """Release 0.1.0 wrote only `flags` and `flagfiles`, and only for a finished run.

    Attributes:
        flags: The arguments, as they were written.
        flagfiles: A digest of each flagfile among them.
        given: The flags by name, with those of their flagfiles.
        preset: The settings that the run's preset held at the time.
        sources: A digest of each module and checkpoint that the settings name.
        model: Where the trainer was told to save the final model.
    """

    flags: list[str]
    flagfiles: list[str]
    given: Flags | None = None
    preset: Flags | None = None
    sources: dict[str, str] | None = None
    model: str | None = None
    finished: bool = True

    def write(self, run: Path) -> None:
        files.write_text(run / layout.COMMAND, json.dumps(dataclasses.asdict(self)) + "\n")


def read(run: Path) -> Record | None:
    """None if the run has no command.json, or one that no grid wrote."""
    content = layout.read_json(run / layout.COMMAND)
    arguments, digests, model = map(content.get, ["flags", "flagfiles", "model"])
    if not (isinstance(arguments, list) and isinstance(digests, list)):
        return None
    return Record(
        flags=list(map(str, arguments)),
        flagfiles=list(map(str, digests)),
        given=_texts(content.get("given")),
        preset=_texts(content.get("preset")),
        sources=_texts(content.get("sources")),
        model=model if isinstance(model, str) else None,
        finished=bool(content.get("finished", True)),
    )


def flagfile_digests(arguments: Sequence[str]) -> list[str]:
    named = (value for name, value in flags.pairs(arguments) if name == "flagfile")
    paths = filter(Path.is_file, (Path(name).expanduser() for name in named))
    return list(map(digest, paths))


def digest(path: Path) -> str:
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum.update(block)
    return checksum.hexdigest()


def _texts(value: object) -> dict[str, str] | None:
    return {name: str(text) for name, text in value.items()} if isinstance(value, dict) else None
