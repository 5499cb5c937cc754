"""Readers for the values of settings.

A reader takes text or a Python value and returns the checked value, or raises a `ValueError` that
says what is wrong. `to_text` is the inverse of every reader.
"""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any, TypeVar

import numpy as np

from tfppo.config import arguments
from tfppo.config.imports import name_of
from tfppo.config.schedule import Schedule
from tfppo.errors import did_you_mean

Value = TypeVar("Value")
Reader = Callable[[Any], Value]

#: The most levels in any JSON, space or chain of flagfiles.
MAX_DEPTH = 32
REDUCTIONS = ("last", "sum", "mean")


def number(low: float = -math.inf, high: float = math.inf, *, above: bool = False) -> Reader[float]:
    def read(value: Any) -> float:
        try:
            result = float(value)
        except (TypeError, ValueError, OverflowError):
            raise ValueError("it must be a number") from None
        if not math.isfinite(result):
            raise ValueError("it must be finite")
        if result < low or (above and result == low):
            raise ValueError(f"it must be {'above' if above else 'at least'} {low:g}")
        if result > high:
            raise ValueError(f"it must be at most {high:g}")
        return result

    return read


def integer(low: int = 1) -> Reader[int]:
    def read(value: Any) -> int:
        result = number(low)(value)
        if not result.is_integer():
            raise ValueError("it must be a whole number")
        return int(value) if str(value).isdigit() else int(result)

    return read


def boolean(value: object) -> bool:
    word = str(value).lower()
    if word not in ("true", "t", "1", "yes", "false", "f", "0", "no"):
        raise ValueError("it must be true or false")
    return word in ("true", "t", "1", "yes")


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("it must be text")
    return value


def path(value: Any) -> str:
    return os.path.expanduser(os.fspath(value))


def choice(*words: str, imported: bool = False) -> Reader[str]:
    """One of `words` or, if `imported`, a `module:callable`."""

    def read(value: Any) -> str:
        if (bare := re.sub(r"^tf\.(nn\.)?", "", str(value))) in words:  # As in tf.nn.relu.
            return bare
        if imported and ":" in text(value):
            return value
        options = ", ".join([*words, *["module:callable"] * imported])
        raise ValueError(
            f"it must be {'one of ' * bool(words)}{options}.{did_you_mean(str(value), words)}"
        )

    return read


def part(*words: str) -> Reader[object]:
    """One of `words`, a `module:callable`, or in Python the object itself."""
    named = choice(*words, imported=True)
    return lambda value: named(value) if isinstance(value, str) else value


def several(reader: Reader[Value]) -> Reader[tuple[Value, ...]]:
    """A comma-separated list, as a tuple."""

    def read(value: Any) -> tuple[Value, ...]:
        if isinstance(value, str):
            value = [part.strip() for part in value.strip("[]() ").split(",") if part.strip()]
        return tuple(map(reader, value if np.iterable(value) else [value]))

    return read


def widths(value: object) -> tuple[int, ...]:
    if isinstance(value, str) and (found := re.search(r"\d+,0\d\d\b", value)):
        raise ValueError(
            f"{found[0]} is ambiguous, since commas separate the layers. For one layer, write "
            f"{found[0].replace(',', '')}"
        )
    return several(integer(1))(value)


def importable(value: object) -> object:
    if isinstance(value, str) and ":" not in value:
        raise ValueError(f"{value!r} is not of the form module:callable")
    return value


def json_object(value: object) -> dict[str, Any]:
    try:
        if isinstance(value, str):
            value = json.loads(value or "{}", object_hook=arguments.decode)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f'it must be JSON such as {{"size": 5}} ({error})') from None
    except RecursionError:
        raise ValueError(f"it is nested beyond the limit of {MAX_DEPTH} levels") from None
    if not isinstance(value, Mapping):
        raise ValueError('it must be a JSON object such as {"size": 5}')
    if _is_deeper(dict(value), MAX_DEPTH):
        raise ValueError(f"it is nested beyond the limit of {MAX_DEPTH} levels")
    return dict(value)


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)


def info_key(value: object) -> str:
    """`key`, or `key:how` for one of the ways to reduce an episode's values to one."""
    _, colon, how = text(value).rpartition(":")
    if colon and how not in REDUCTIONS and (hint := did_you_mean(how, REDUCTIONS)):
        raise ValueError(f"a key ends in :last, :sum or :mean.{hint}")
    return text(value)


def budgets(value: object) -> dict[str, float]:
    """Numbers by key: a dict, or text such as `cost:25,wear:3`."""
    if isinstance(value, Mapping) or str(value).startswith("{"):
        pairs = list(json_object(value).items())
    else:
        pairs = [entry.rpartition(":")[::2] for entry in several(text)(value or "")]
    if len({key for key, _ in pairs if key}) < len(pairs):
        raise ValueError("it must give each key one budget, as in cost:25,wear:3")
    return {text(key).strip(): number()(budget) for key, budget in pairs}


def grouping(value: object) -> str | dict[str, list[str]]:
    if isinstance(value, str) and not value.startswith("{"):
        return choice("spaces", "prefix", "agent")(value)
    return {name: list(several(str)(agents)) for name, agents in json_object(value).items()}


def folder(value: object) -> str:
    """A path, or empty for none."""
    return "" if str(value).lower() in ("", "none", "off", "false") else path(value)


def index_or_key(value: object) -> int | str:
    return int(str(value)) if re.fullmatch(r"-?\d+", str(value)) else text(value)


def byte_count(value: object) -> int:
    found = re.fullmatch(r"([\d.]+(?:e\d+)?)\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not found:
        raise ValueError("it must be a size such as 512MB or 2GB")
    return int(number(0, above=True)(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def schedule(value: object) -> float | Schedule:
    """A non-negative schedule, or a plain number if its text is constant."""
    if isinstance(value, Schedule):
        return value
    try:
        result = Schedule(value)
        values = [number(0)(each) for each in result.values]
    except (ArithmeticError, RecursionError) as error:
        raise ValueError(f"it cannot be computed for every f from 0 to 1 ({error})") from None
    return values[0] if len(set(values)) == 1 and not result.is_python else result


def to_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple | list):
        return ",".join(map(to_text, value))
    if isinstance(value, dict):
        return json.dumps(arguments.encode(value))
    return (
        str(value) if isinstance(value, str | Number | Schedule | os.PathLike) else name_of(value)
    )
