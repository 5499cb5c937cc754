"""Reads the text of --search, and refuses what cannot work with the form that would."""

import math
import re
from collections.abc import Iterable

from tfppo.config import values
from tfppo.config.other_names import nearest_setting
from tfppo.config.settings import ALIASES, RIVALS, SETTINGS
from tfppo.errors import UsageError, brief, did_you_mean
from tfppo.experiments.flags import require_unambiguous
from tfppo.experiments.space import Choice, Dimension, Range, Space, value_of

_KINDS = ("log", "uniform", "int")
_FORMS = (
    "Write NAME=log:LOW:HIGH, NAME=uniform:LOW:HIGH, NAME=int:LOW:HIGH or NAME=A,B,C. "
    "A value with commas goes in brackets: hidden_sizes=[64,64],[256,256]."
)
_NOT_SEARCHED = {
    "env": "Scores from different environments cannot be compared. Run a search for each.",
    "seed": "A search must not choose a lucky seed. --seeds says how many the finalists get.",
    "num_workers": "A trial is one process. --jobs says how many run at a time.",
}
#: A JSON string, or any other single character.
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|.', re.DOTALL)


def parse_space(specifications: Iterable[str]) -> Space:
    """The settings to search, from one `NAME=VALUES` each."""
    space: dict[str, Dimension] = {}
    for specification in specifications:
        try:
            dimension = _dimension(specification)
        except UsageError as error:
            raise UsageError(f"--search={brief(specification)!r}: {error}") from None
        if dimension.name in space:
            raise UsageError(f"--search names {dimension.name} twice. Give it once.")
        space[dimension.name] = dimension
    for usual, rival in RIVALS:
        if usual in space and rival in space:
            raise UsageError(f"{usual} and {rival} are alternatives. Search only one of them.")
    if "hidden_sizes" in space and space.keys() & {"num_layers", "num_hidden"}:
        raise UsageError("hidden_sizes replaces num_layers and num_hidden. Search it, or them.")
    return space


def _dimension(specification: str) -> Dimension:
    name, _, text = (part.strip() for part in specification.partition("="))
    if not text:
        raise UsageError(f"It gives no values. {_FORMS}")
    name = name.lstrip("-").replace("-", "_")
    name = ALIASES.get(name, name)
    if name not in SETTINGS:
        hint = nearest_setting(name, SETTINGS) or " See tfppo-train --help."
        raise UsageError(f"There is no setting {brief(name)}.{hint}")
    if name in _NOT_SEARCHED:
        raise UsageError(_NOT_SEARCHED[name])
    if SETTINGS[name].bookkeeping or SETTINGS[name].per_launch:
        raise UsageError(f"{name} does not change what a run learns, so there is nothing to find.")
    kind, colon, bounds = text.partition(":")
    if colon and kind.strip() in _KINDS:
        return _range(name, kind.strip(), bounds)
    return _choice(name, text)


def _range(name: str, kind: str, bounds: str) -> Range:
    try:
        low, high = map(float, bounds.split(":"))
    except ValueError:
        raise UsageError(f"A range has two numbers: {name}={kind}:LOW:HIGH.") from None
    if not (math.isfinite(high - low) and low < high):
        raise UsageError(f"In {name}={kind}:LOW:HIGH, both are finite and LOW is below HIGH.")
    if kind == "log" and low <= 0:
        raise UsageError("A log range must start above 0. Raise LOW, or use uniform:LOW:HIGH.")
    if kind == "int" and not (low.is_integer() and high.is_integer()):
        raise UsageError("An int range has whole numbers. For fractions, use uniform: or log:.")
    value_of(name, f"{low:.15g}")
    example = value_of(name, f"{high:.15g}")
    example = example[0] if isinstance(example, tuple) else example
    if isinstance(example, str):
        raise UsageError(f"{name} is not a number. List its values: {name}=A,B.")
    return Range(
        name, low, high, log=kind == "log", whole=kind == "int" or isinstance(example, int)
    )


def _choice(name: str, text: str) -> Choice:
    entries = _split(text)
    require_unambiguous(entries, whole=_counts(name))
    try:
        read = [values.to_text(value_of(name, entry.strip())) for entry in entries]
    except UsageError as error:
        if re.fullmatch(r"(\w+:)?[-+.\de]+:[-+.\de]+", text):
            hint = did_you_mean(text.partition(":")[0].replace("loguniform", "log"), _KINDS)
            raise UsageError(f"That is not a range.{hint} {_FORMS}") from None
        raise UsageError(f"{error} {_FORMS}") from None
    if len(read) < 2:
        raise UsageError(f"One value is no search: to fix a setting, put it after --. {_FORMS}")
    if len(set(read)) < len(read):
        raise UsageError(f"A value is listed twice. {_FORMS}")
    return Choice(name, tuple(read))


def _split(text: str) -> list[str]:
    """Cuts at the commas that are outside any brackets and JSON strings."""
    entries, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth == 0:
            entries.append("")
        else:
            entries[-1] += token
    if depth:
        raise UsageError(f"Its brackets do not match. {_FORMS}")
    if not all(entry.strip() for entry in entries):
        raise UsageError("A value is empty. To leave a setting unset, write none.")
    return entries


def _counts(name: str) -> bool:
    """Whether the setting takes no fractions."""
    try:
        value_of(name, "0.5")
    except UsageError:
        return True
    return False
