"""Flagfiles, as programs write them and as people save and type them."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfppo.config import stored
from tfppo.config.other_names import nearest_setting
from tfppo.config.settings import ALIASES, SETTINGS, Config, read_setting
from tfppo.config.values import MAX_DEPTH, boolean
from tfppo.errors import UsageError, brief
from tfppo.storage.text import read_text

_LARGEST_FILE = 2**20
_LINE = re.compile(r"[-–—]*(?P<name>\w[\w-]*)(?:(?:\s*[=:]\s*|\s+)(?P<value>.*))?")
_QUOTED = re.compile(r"""(?:"(.*?)"|'(.*?)'|“(.*?)”|‘(.*?)’)(?:\s*#.*)?""")
_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*")|(?:^|\s)#.*|#\s.*""")  # Not inside a JSON string.
#: Up to the next flag on the same line, passing over quoted text and comments.
_ENTRY = re.compile(r"""(?:"[^"]*"|'[^']*'|\s#.*|#\s.*|(?!\s+--[a-z]).)+""")


def read(path: str | Path, _parents: tuple[Path, ...] = ()) -> Config:
    """The settings of a flagfile, on top of those of the flagfiles that it names."""
    path = Path(path).expanduser()
    if path.resolve() in _parents:
        raise UsageError(f"The flagfile {path} includes itself.")
    if len(_parents) > MAX_DEPTH:
        raise UsageError(f"{path}: flagfiles are nested beyond the limit of {MAX_DEPTH} levels.")
    base = Config()
    settings: dict[str, str] = {}
    for number, line in _entries(read_text(path, _LARGEST_FILE, "the flagfile")):
        try:
            name, value = _parse(line)
            if name != "flagfile":
                read_setting(name, value)  # Checked here, where the line is known.
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None
        if name == "flagfile":
            other = path.parent / value if (path.parent / value).exists() else value
            base = base.replace(**read(other, (*_parents, path.resolve())).given)
        else:
            settings[name] = value
    config = base.replace(**settings)
    return stored.completed(config.given) if stored.is_record(settings) else config


def entries(text: str) -> dict[str, str]:
    """The settings in a flagfile's text, unchecked. Unknown lines are passed over."""
    settings = {}
    for _, line in _entries(text):
        with contextlib.suppress(UsageError):
            name, value = _parse(line)
            settings[name] = value
    return settings


def render(settings: Mapping[str, str]) -> str:
    """The text of a flagfile that reads back as `settings`."""
    lines = []
    for name, value in settings.items():
        plain = f"--{name}={value}"
        survives = _parse(next(_entries(plain))[1]) == (name, value)
        quote = "'" if '"' in value else '"'
        lines.append(plain if survives else f"--{name}={quote}{value}{quote}")
    return "".join(f"{line}\n" for line in lines)


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """Each flag with the number of its line. A line may hold several, as in a shell script."""
    for number, line in enumerate(text.splitlines(), start=1):
        line = line.strip().removesuffix(" \\").strip()
        if not line.startswith(("#", "//")):
            for entry in _ENTRY.findall(line):
                quoted = _QUOTED.fullmatch(entry := entry.strip())
                yield number, _inside(quoted) if quoted else entry


def _inside(quoted: re.Match[str]) -> str:
    return next(group for group in quoted.groups() if group is not None)


def _parse(line: str) -> tuple[str, str]:
    found = _LINE.fullmatch(line)
    if not found:
        raise UsageError(f"Expected --name=value, found {line[:60]!r}.")
    name, value = found["name"].replace("-", "_").lower(), found["value"] or ""
    name = ALIASES.get(name, name)
    if quoted := _QUOTED.fullmatch(value):
        value = _inside(quoted)
    else:
        value = _COMMENT.sub(lambda match: match[1] or "", value).strip()
    if not value and "=" not in line.partition("#")[0]:
        if is_switch(name):
            return name, "true"
        if is_switch(negated := re.sub("^no_?", "", name)):
            return negated, "false"
        if name in SETTINGS:
            raise UsageError(f"--{name} needs a value: --{name}=VALUE.")
    if name not in SETTINGS and name != "flagfile":
        raise UsageError(
            f"There is no flag --{brief(name)}.{nearest_setting(name, SETTINGS, '--')}"
        )
    return name, value


def is_switch(name: str) -> bool:
    return name in SETTINGS and SETTINGS[name].read is boolean
