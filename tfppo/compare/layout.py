"""The names in a grid's directory, and the small files that describe a run."""

import json
import re
from pathlib import Path

from tfppo.errors import UsageError
from tfppo.storage import text

COMMAND = "command.json"  # The flags with which a grid last trained this run.
EVALUATION = "evaluation.json"
METADATA = "metadata.json"
OUTPUT = "output.log"
PROGRESS = "progress.csv"
SETTINGS = "config.flags"
PAGE = "report.html"
FIGURE = "curves.png"
SUMMARY = "summary.csv"
CURVES = "curves.csv"
THRESHOLDS = "thresholds.csv"
AGGREGATES = "aggregates.csv"
LATEX = "summary.tex"
MARKDOWN = "summary.md"
#: The figures for a paper, without their suffix.
PAPER_FIGURES = ("curves", "aggregates", "profiles", "efficiency")

_COLUMNS = {
    SUMMARY: "env,variant,seeds,mean,ci_low,ci_high",
    CURVES: "env,variant,seeds,{axis},mean,ci_low,ci_high",
    THRESHOLDS: "env,variant,seeds,threshold,reached,median_{axis},ci_low,ci_high",
    AGGREGATES: "statistic,variant,x,value,ci_low,ci_high",
}

_LARGEST_FILE = 2**29
_LARGEST_JSON = 2**22
_DEEPEST_JSON = 100


def columns(name: str, axis: str) -> list[str]:
    """The header of one of the report's CSV files. `axis` is `steps` or `seconds`."""
    return _COLUMNS[name].format(axis=axis).split(",")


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


def read_json(path: Path) -> dict[str, object]:
    """The object in a JSON file. Empty if the file is absent or half written."""
    if not path.is_file():
        return {}
    content = text.read_text(path, _LARGEST_JSON)
    too_deep = f"Cannot read {path}: it is nested deeper than the limit of {_DEEPEST_JSON} levels."
    try:
        value = json.loads(content)
    except RecursionError:
        raise UsageError(too_deep) from None
    except ValueError:
        return {}
    if _depth(value) > _DEEPEST_JSON:
        raise UsageError(too_deep)
    return value if isinstance(value, dict) else {}


def results(run: Path) -> list[Path]:
    """The logs and checkpoints that a trainer has left there."""
    patterns = ("**/*monitor.csv", "**/progress.*", "checkpoints/*.ckpt")
    return [path for pattern in patterns for path in run.glob(pattern)]


def is_unfinished(run: Path) -> bool:
    """Whether the trainer started and has not yet finished. Other libraries don't say."""
    has_both = (run / SETTINGS).is_file() and (run / METADATA).is_file()
    return not read_json(run / METADATA).get("finished", not has_both)


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while containers := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [
            x for each in containers for x in (each.values() if isinstance(each, dict) else each)
        ]
    return depth
