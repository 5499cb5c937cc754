"""Reads a grid's flags as text by name. They may be those of a trainer other than tfppo-train."""

import contextlib
import itertools
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tfppo.config import Config, flagfile, values
from tfppo.config.settings import ALIASES, SETTINGS, read_setting
from tfppo.errors import UsageError
from tfppo.storage.text import read_text

#: Values by flag name. Those of tfppo's settings are spelled as `Config.as_text` spells them.
Flags = dict[str, str]


def of_command(arguments: Sequence[str]) -> Flags:
    """The flags of a command line, on top of those of its flagfiles, as in tfppo-train."""
    layers = [_of_file(path) for path in flagfiles(arguments)]
    layers = [[pair for pair in layer if pair != ("safe_mode", "false")] for layer in layers]
    config, others = Config(), dict[str, str]()
    for layer in [*layers, pairs(arguments)]:
        config = config.replace(**(usable := to_config(dict(layer)).given))
        for name, value in layer:
            if name not in usable and name != "flagfile":
                others[name] = f"{others[name]} {value}" if name in others else value
    return of_config(config) | others


def flagfiles(arguments: Sequence[str]) -> list[Path]:
    return [Path(value).expanduser() for name, value in pairs(arguments) if name == "flagfile"]


def of_config(config: Config) -> Flags:
    """The settings that `config` was given."""
    return {name: values.to_text(value) for name, value in config.given.items()}


def to_config(flags: Mapping[str, str]) -> Config:
    """Those of `flags` that tfppo can use."""
    usable = {}
    for name in (name for name in flags if name in SETTINGS):
        with contextlib.suppress(UsageError):
            usable[name] = read_setting(name, flags[name])
    return Config(**usable)


def require_unambiguous(entries: Sequence[str], whole: bool) -> None:
    """Refuses a list of numbers that may have been cut at a decimal or thousands comma.

    `entries` keep their spaces, since a comma with a space after it is surely a separator.
    """
    if whole:
        pattern = r"\d+,0\d+|[1-9],\d{3}"
    elif any("." in entry for entry in entries):
        pattern = r"\d+,0\d+(e-?\d+)?"
    else:
        pattern = r"\d+,0\d+(e-?\d+)?|0,\d+|[1-9],\d+e-\d+"
    for first, second in itertools.pairwise(entries):
        if re.fullmatch(f"-?({pattern})", pair := f"{first.strip()},{second.rstrip()}".lower()):
            raise UsageError(
                f"{pair} is ambiguous, since commas separate the values. For one number, write "
                f"{pair.replace(',', '' if whole else '.')}. For two, put a space after the comma."
            )
    for entry in entries:
        if whole and re.fullmatch(r"\s*\d{1,3}\.000\s*", entry):
            raise UsageError(f"{entry.strip()} is ambiguous. Write it without the point.")


def pairs(arguments: Iterable[str]) -> list[tuple[str, str]]:
    """Names and values from `--name=value`, `--name value`, `--switch` and `--noswitch`."""
    found, remaining = [], deque(arguments)
    while remaining:
        name, equals, value = remaining.popleft().lstrip("-").partition("=")
        if equals:
            found.append((name, value))
        elif name.startswith("no") and flagfile.is_switch(name[2:]):
            found.append((name[2:], "false"))
        elif flagfile.is_switch(name) or not remaining or re.match(r"--?[a-zA-Z]", remaining[0]):
            found.append((name, "true"))
        else:
            found.append((name, remaining.popleft()))
    return [(ALIASES.get(name, name), value) for name, value in found]


def _of_file(path: Path, depth: int = 0) -> list[tuple[str, str]]:
    """A file that tfppo-train would refuse is read line by line, for another trainer's sake."""
    try:
        return list(of_config(flagfile.read(path)).items())
    except UsageError:
        if depth > 8:
            raise
    lines = re.sub(r"(?m)(^|\s)#.*", "", read_text(path, 2**20, "the flagfile")).splitlines()
    arguments = [line.strip() for line in lines if line.strip()]
    included = [path.parent / x if (path.parent / x).exists() else x for x in flagfiles(arguments)]
    return [pair for other in included for pair in _of_file(other, depth + 1)] + pairs(arguments)
