"""The names in a grid's directory, and the small files that describe a run."""

import json
import re
from pathlib import Path
from typing import Any

from tfppo.storage import text

COMMAND = "command.json"  # The flags with which a grid last trained this run to its end.
EVALUATION = "evaluation.json"
METADATA = "metadata.json"
OUTPUT = "output.log"
PROGRESS = "progress.csv"
SETTINGS = "config.flags"
_LARGEST_FILE = 2**29


def safe_name(env: str) -> str:
    """An environment id as a directory's name: ALE/Pong-v5 becomes ALE_Pong-v5."""
    return re.sub(r"^\.|[^\w.-]", "_", env)


def split_name(name: str) -> tuple[str, int | None]:
    """The variant and seed in `<variant>-<seed>`. Any other name is a variant with no seed."""
    match = re.fullmatch(r"(.+)-([0-9]+)", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, None)


def read_text(path: Path) -> str:
    """A file's text with Unix line ends, in any encoding that a spreadsheet or editor saves."""
    return text.read_text(path, _LARGEST_FILE)


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file. Empty if the file is absent or half written."""
    try:
        value = json.loads(read_text(path))
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def read_settings(run: Path) -> dict[str, str]:
    """A run's settings by name, as text. Empty if it recorded none."""
    path = run / SETTINGS
    settings = {}
    for line in read_text(path).split("\n") if path.is_file() else []:
        match = re.fullmatch(r"--(\w+)(?:=(.*))?", line.strip())
        if match and match[2] is not None:
            settings[match[1]] = match[2]
        elif match:
            settings[match[1]] = "true"
    return settings


def is_unfinished(run: Path) -> bool:
    """Whether the trainer started and has not yet finished. Other libraries don't say."""
    has_both = (run / SETTINGS).is_file() and (run / METADATA).is_file()
    return not read_json(run / METADATA).get("finished", not has_both)
