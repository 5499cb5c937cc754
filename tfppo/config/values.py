"""Readers for the values of settings.

A reader takes text or a Python value and returns the checked value, or raises a `ValueError` that
says what is wrong. `to_text` is the inverse of every reader.
"""

import inspect
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfppo.config.schedule import Schedule
from tfppo.errors import did_you_mean

Reader = Callable[[Any], Any]

#: Stands in stored settings for a Python object that has no importable name.
PYTHON_OBJECT = "python:object"


def number(low: float = -math.inf, high: float = math.inf, *, above: bool = False) -> Reader:
    def read(value: Any) -> float:
        try:
            result = float(value)
        except (TypeError, ValueError):
            raise ValueError("it must be a number") from None
        if not math.isfinite(result):
            raise ValueError("it must be finite")
        if result < low or (above and result == low):
            raise ValueError(f"it must be {'above' if above else 'at least'} {low:g}")
        if result > high:
            raise ValueError(f"it must be at most {high:g}")
        return result

    return read


def integer(low: int = 1) -> Reader:
    def read(value: Any) -> int:
        result = number(low)(value)
        if not result.is_integer():
            raise ValueError("it must be a whole number")
        return int(value) if str(value).isdigit() else int(result)

    return read


def boolean(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "t", "1", "yes", "false", "f", "0", "no"):
        raise ValueError("it must be true or false")
    return word in ("true", "t", "1", "yes")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("it must be text")
    return value


def path(value: Any) -> str:
    return os.path.expanduser(os.fspath(value))


def choice(*words: str, imported: bool = False) -> Reader:
    """One of `words` or, if `imported`, a `module:callable`."""

    def read(value: Any) -> str:
        if (bare := re.sub(r"^tf\.(nn\.)?", "", str(value))) in words:  # As in tf.nn.relu.
            return bare
        if imported and ":" in text(value):
            return value
        options = ", ".join(words) + " or module:callable" * imported
        raise ValueError(f"it must be one of {options}.{did_you_mean(str(value), words)}")

    return read


def several(reader: Reader) -> Reader:
    """A comma-separated list, as a tuple."""

    def read(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            value = [part.strip() for part in value.strip("[]() ").split(",") if part.strip()]
        return tuple(map(reader, value if np.iterable(value) else [value]))

    return read


def importable(value: Any) -> Any:
    if not callable(value) and ":" not in text(value):
        raise ValueError(f"{value!r} is not of the form module:callable")
    return value


def json_object(value: Any) -> dict[str, Any]:
    try:
        value = json.loads(value or "{}") if isinstance(value, str) else value
    except json.JSONDecodeError as error:
        raise ValueError(f'it must be JSON such as {{"size": 5}} ({error})') from None
    if not isinstance(value, Mapping):
        raise ValueError('it must be a JSON object such as {"size": 5}')
    return dict(value)


def grouping(value: Any) -> str | dict[str, Any]:
    if isinstance(value, str) and not value.startswith("{"):
        return choice("spaces", "prefix", "agent")(value)
    return {name: list(several(str)(agents)) for name, agents in json_object(value).items()}


def index_or_key(value: Any) -> int | str:
    return int(value) if re.fullmatch(r"-?\d+", str(value)) else text(value)


def byte_count(value: Any) -> int:
    found = re.fullmatch(r"([\d.]+(?:e\d+)?)\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    if not found:
        raise ValueError("it must be a size such as 512MB or 2GB")
    return int(number(0, above=True)(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def schedule(value: Any) -> float | Schedule:
    """A non-negative schedule, or a plain number if it is constant."""
    try:
        result = value if isinstance(value, Schedule) else Schedule(value)
    except (ArithmeticError, RecursionError) as error:
        raise ValueError(f"it cannot be computed for every f from 0 to 1 ({error})") from None
    values = [number(0)(value) for value in result.values]
    return values[0] if len(set(values)) == 1 else result


def name_of(thing: Any) -> str:
    """The `module:callable` that imports `thing` in another process, if there is one."""
    module, name = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "<")
    name = "<" if inspect.ismethod(thing) else name
    return PYTHON_OBJECT if module in (None, "__main__") or "<" in name else f"{module}:{name}"


def to_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return ",".join(map(to_text, value))
    if isinstance(value, dict):
        return json.dumps(
            value, default=lambda v: v.tolist() if hasattr(v, "tolist") else name_of(v)
        )
    return name_of(value) if callable(value) and not isinstance(value, Schedule) else str(value)
