"""Settings as they may leave the machine: in a tracker, an export or a report."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from tfppo.config import values
from tfppo.config.settings import SETTINGS

#: Stands in for each value that is left out.
LEFT_OUT = "<left out>"

#: What a URL, a query, an address or a path from the root has, and no name or number does.
_ADDRESS = re.compile(r"//|[?=@\\]|^[/~]")
_OPPONENT_BY_NAME = re.compile(r"random|pool|[\w.]{2,}:[\w.]+")


class Shareable(NamedTuple):
    """The text of each setting, and the places, such as `env_kwargs.db.host`, that lost theirs."""

    settings: dict[str, str]
    left_out: list[str]


def shareable(settings: Mapping[str, str]) -> Shareable:
    """`settings`, given as the text of their flags, with `LEFT_OUT` for whatever may be secret.

    No name tells a secret, so this is all text in `env_kwargs` and `eval_env_kwargs`, at any depth,
    and every path and URL. Keys, numbers, booleans and the names of environments and code stay.
    """
    shared, left_out = {}, []

    def without_text(value: object, place: str) -> object:
        if isinstance(value, list):
            return [without_text(item, f"{place}.{index}") for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {
                key: without_text(item, f"{place}.{key}")
                for key, item in map(_without_address, value.items())
            }
        if isinstance(value, str) and value:
            left_out.append(place)
            return LEFT_OUT
        return value

    for name, text in settings.items():
        if text and name in SETTINGS and SETTINGS[name].read is values.json_object:
            shared[name] = json.dumps(without_text(_json_object(text), name))
        elif _is_private(name, text):
            shared[name] = LEFT_OUT
            left_out.append(name)
        else:
            shared[name] = text
    return Shareable(shared, left_out)


def _without_address(entry: tuple[str, object]) -> tuple[str, object]:
    return (LEFT_OUT, LEFT_OUT) if _ADDRESS.search(entry[0]) else entry


def _json_object(text: str) -> dict[str, object]:
    try:
        return json.loads(values.to_text(values.json_object(text)))
    except ValueError:
        return {LEFT_OUT: text}


def _is_private(name: str, text: str) -> bool:
    if name not in SETTINGS:
        return bool(_ADDRESS.search(text))
    about = SETTINGS[name]
    if text in ("", about.default):
        return False
    if name == "opponent":
        return not _OPPONENT_BY_NAME.fullmatch(text)
    return about.read in (values.path, values.folder) or bool(_ADDRESS.search(text))
