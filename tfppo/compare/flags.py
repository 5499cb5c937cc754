"""Reads flags as text by name, including those of another version of tfppo or another trainer."""

import functools
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path

from tfppo.compare import layout
from tfppo.config import Config, flagfile
from tfppo.errors import UsageError
from tfppo.storage import text

#: Values by flag name. Those of tfppo's settings are spelled as `Config.as_text` spells them.
Flags = dict[str, str]

_LARGEST_FLAGFILE = 2**20
_MOST_LINES = 1000  # Over a flagfile and those that it includes, when read line by line.
_DEFAULTS = Config().as_text()
_SWITCHES = {name for name, value in _DEFAULTS.items() if value in ("true", "false")} | {"xla"}


def of_command(arguments: Iterable[str], missing_ok: bool = False) -> Flags:
    """The flags of a command line, on top of those of its flagfiles, as in tfppo-train."""
    from_files: Flags = {}
    direct: Flags = {}
    for name, value in pairs(arguments):
        if name != "flagfile":
            direct = _merged(direct, _spelled(name, value))
        elif os.path.isfile(path := Path(value).expanduser()):
            from_files = _merged(from_files, of_file(path))
        elif not missing_ok:
            raise UsageError(f"Cannot read the flagfile {value}: there is no such file.")
    return _merged(from_files, direct)


def of_file(path: Path) -> Flags:
    """The flags of a flagfile and of those that it includes."""
    try:
        return of_config(flagfile.read(path))
    except (UsageError, RecursionError):
        return _line_by_line(path)


def of_run(run: Path) -> Flags:
    """The settings that a run recorded, if any. Where tfppo left one out, it had its default."""
    path = run / layout.SETTINGS
    recorded = of_file(path) if path.is_file() else {}
    return to_config(recorded).as_text() | recorded if "preset" in recorded else recorded


def pairs(arguments: Iterable[str]) -> list[tuple[str, str]]:
    """Names and values from `--name=value`, `--name value`, `--switch` and `--noswitch`."""
    found = []
    remaining = deque(arguments)
    while remaining:
        name, equals, value = remaining.popleft().lstrip("-").partition("=")
        if equals:
            found.append((name, value))
        elif name.startswith("no") and name[2:] in _SWITCHES:
            found.append((name[2:], "false"))
        elif name in _SWITCHES or not remaining or re.match(r"--?[a-zA-Z]", remaining[0]):
            found.append((name, "true"))
        else:
            found.append((name, remaining.popleft()))
    return found


def to_config(flags: Mapping[str, str]) -> Config:
    """Those of `flags` that this version of tfppo can use."""
    usable = {name: value for name, value in flags.items() if _setting(name, value)}
    try:
        return Config().replace(**usable)
    except UsageError:  # Two alternatives at once, which the trainer refuses itself.
        return Config()


def is_setting(name: str) -> bool:
    return name in _DEFAULTS


def of_config(config: Config) -> Flags:
    """The settings that `config` was given."""
    return {name: value for name, value in config.as_text().items() if name in config.given}


@functools.lru_cache(maxsize=4096)
def _setting(name: str, value: str) -> Flags:
    """One flag in tfppo's spelling. Empty if tfppo cannot use it."""
    try:
        return of_config(Config(**{name: value}))  # type: ignore[arg-type]
    except (UsageError, RecursionError, TypeError):
        return {}


def _spelled(name: str, value: str) -> Flags:
    return _setting(name, value) or {name: value}


def _merged(earlier: Flags, later: Flags) -> Flags:
    """A later setting replaces an earlier one and its alternative. Other flags may add up."""
    before = to_config(earlier)
    replaced = before.given.keys() - before.replace(**to_config(later).given).given.keys()
    merged = {name: value for name, value in earlier.items() if name not in replaced}
    for name, value in later.items():
        repeated = name in merged and not is_setting(name)
        merged[name] = f"{merged[name]} {value}" if repeated else value
    return merged


def _line_by_line(path: Path) -> Flags:
    """Keeps the lines that tfppo-train would refuse, with their values as they are written."""
    flags: Flags = {}
    remaining = deque(_lines(path))
    for _ in range(_MOST_LINES):
        if not remaining:
            return flags
        folder, line = remaining.popleft()
        found = dict(_read_line(line))
        if included := found.pop("flagfile", None):
            beside = folder / included
            other = beside if beside.exists() else Path(included).expanduser()
            remaining.extendleft(reversed(_lines(other)[:_MOST_LINES]))
        flags = _merged(flags, found)
    raise UsageError(f"{path} and the flagfiles that it includes exceed {_MOST_LINES:,} lines.")


def _lines(path: Path) -> list[tuple[Path, str]]:
    if not path.is_file():
        raise UsageError(f"Cannot read the flagfile {path}: there is no such file.")
    lines = text.read_text(path, _LARGEST_FLAGFILE, "the flagfile").splitlines()
    return [(path.parent, line.strip()) for line in lines if line.strip()]


@functools.lru_cache(maxsize=4096)
def _read_line(line: str) -> Flags:
    found = re.fullmatch(r"-*([\w.-]+)[=\s]*(.*)", line)
    name, rest = found.groups() if found else (line, "")
    if name != "flagfile" and (known := _parse(line)) is not None:
        return known
    # Any text is a valid --env, so this takes off quotes and comments by the usual rules.
    value = (_parse(f"--env={rest}") or {"env": rest})["env"]
    return {name: value or "true"}


def _parse(line: str) -> Flags | None:
    try:
        found = flagfile.entries(line)
        return of_config(Config().replace(**found)) if found or line[0] in "#/" else None
    except (UsageError, RecursionError):
        return None
