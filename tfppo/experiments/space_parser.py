"""Reads the text of --search, and refuses what cannot work with the form that would."""

import math
import re
from collections.abc import Iterable

from optuna.distributions import FloatDistribution, IntDistribution

from tfppo.config import values
from tfppo.config.other_names import nearest_setting
from tfppo.config.settings import ALIASES, RIVALS, SETTINGS, read_setting
from tfppo.errors import UsageError, brief
from tfppo.experiments.flags import require_unambiguous
from tfppo.experiments.space import Choice, Dimension, Space

_FORMS = (
    "Write NAME=log:LOW:HIGH, NAME=uniform:LOW:HIGH, NAME=int:LOW:HIGH or NAME=A,B,C. "
    "A value with commas goes in brackets, as in hidden_sizes=[64,64],[256,256], and none is unset."
)
_NOT_SEARCHED = {
    "env": "Scores from different environments cannot be compared. Run a search for each.",
    "seed": "A search must not choose a lucky seed. --seeds says how many the finalists get.",
    "num_workers": "A trial is one process. --jobs says how many run at a time.",
}


def parse_space(specifications: Iterable[str]) -> Space:
    """The settings to search, from one `NAME=VALUES` each."""
    space: dict[str, Dimension] = {}
    for specification in specifications:
        name, _, text = (part.strip() for part in specification.partition("="))
        name = ALIASES.get(name := name.lstrip("-").replace("-", "_"), name)
        if name in space:
            raise UsageError(f"--search names {name} twice. Give it once.")
        try:
            space[name] = _dimension(name, text)
        except UsageError as error:
            raise UsageError(f"--search={brief(specification)!r}: {error}") from None
    for one, other in [*RIVALS, ("hidden_sizes", "num_layers"), ("hidden_sizes", "num_hidden")]:
        if one in space and other in space:
            raise UsageError(f"{one} and {other} are alternatives. Search only one of them.")
    return space


def _dimension(name: str, text: str) -> Dimension:
    if name not in SETTINGS:
        hint = nearest_setting(name, SETTINGS) or " See tfppo-train --help."
        raise UsageError(f"There is no setting {brief(name)}.{hint}")
    if name in _NOT_SEARCHED:
        raise UsageError(_NOT_SEARCHED[name])
    if SETTINGS[name].bookkeeping or SETTINGS[name].per_launch:
        raise UsageError(f"{name} does not change what a run learns, so there is nothing to find.")
    if found := re.fullmatch(r"(log|uniform|int)\s*:(.*)", text):
        return _range(name, found[1], found[2])
    entries = _split(text)
    if len(entries) < 2:
        raise UsageError(f"That is no range or list. To fix a setting, put it after --. {_FORMS}")
    require_unambiguous(entries, whole=_is_whole(name))
    choices = [values.to_text(read_setting(name, entry.strip())) for entry in entries]
    if len(set(choices)) < len(choices):
        raise UsageError(f"A value is listed twice. {_FORMS}")
    return Choice(choices)


def _range(name: str, kind: str, bounds: str) -> Dimension:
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
    _, example = (read_setting(name, f"{bound:.15g}") for bound in (low, high))
    example = example[0] if isinstance(example, tuple) else example
    if isinstance(example, str):
        raise UsageError(f"{name} is not a number. List its values: {name}=A,B.")
    if kind == "int" or isinstance(example, int):
        return IntDistribution(int(low), int(high), log=kind == "log")
    return FloatDistribution(low, high, log=kind == "log")


def _split(text: str) -> list[str]:
    """Cuts at the commas that are outside any brackets and JSON strings."""
    entries, depth = [""], 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|.', text, re.DOTALL):
        depth += (token in "([{") - (token in ")]}")
        if token == "," and depth == 0:
            entries.append("")
        else:
            entries[-1] += token
    if depth or not all(entry.strip() for entry in entries):
        raise UsageError(f"A value is empty, or the brackets do not match. {_FORMS}")
    return entries


def _is_whole(name: str) -> bool:
    try:
        read_setting(name, "0.5")
    except UsageError:
        return True
    return False
