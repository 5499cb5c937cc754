"""Finds the user's modules and input files that a run depends on, and notices edits to them."""

import ast
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

import tfppo
from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError
from tfppo.storage import files

#: The settings that may name a file or folder to read.
_PATHS = ("load_path", "reference_path", "demonstrations", "opponent")
_SYSTEM = ("/dev", "/etc", "/proc", "/run", "/sys", "/usr/lib", "/usr/share")
#: Matches every string in JSON, and captures those that are no keys.
_JSON_TEXT = r'"(?:\\.|[^"\\])*"\s*:|("(?:\\["\\/bfnrt]|\\u[\da-f]{4}|[^"\\\x00-\x1f])*")'
_MOST_FILES = 10_000  # In a folder that a setting names.
#: In place of the digest of a file that turned out to be written by the runs.
_OUTPUT = "output"


@dataclasses.dataclass
class Sources:
    """Files and their digests, by a name such as "The module maze".

    A path in `env_kwargs` that nobody was seen to open is in `unsure`: native code may read it, or
    the environment may log to it.
    """

    paths: dict[str, Path] = dataclasses.field(default_factory=dict)
    digests: dict[str, str] = dataclasses.field(default_factory=dict)
    unsure: set[str] = dataclasses.field(default_factory=set)

    def add(self, name: str, path: Path) -> None:
        self.paths[name], self.digests[name] = path.absolute(), _digest(path)

    def changed_since(self, recorded: Mapping[str, str]) -> list[str]:
        """A sentence on each."""
        known = sorted(self.digests.keys() & recorded.keys())
        return [f"{x} has changed" for x in known if recorded[x] not in (self.digests[x], _OUTPUT)]

    def added_to(self, recorded: Mapping[str, str]) -> dict[str, str]:
        """The digests to store, given those that are stored already."""
        outputs = filter(self._is_edited, self.unsure)
        return self.digests | dict(recorded) | dict.fromkeys(outputs, _OUTPUT)

    def require_unedited(self) -> None:
        for name in filter(self._is_edited, sorted(self.paths.keys() - self.unsure)):
            raise UsageError(
                f"{name} has changed since this command started, so further runs would not be "
                "comparable. Restore it and run the command again, or choose another --out."
            )

    def _is_edited(self, name: str) -> bool:
        return not self.paths[name].exists() or _digest(self.paths[name]) != self.digests[name]


@dataclasses.dataclass
class Activity:
    """The modules that a block of code imported, and the files that it read and wrote."""

    modules: set[str] = dataclasses.field(default_factory=set)
    read: set[Path] = dataclasses.field(default_factory=set)
    written: set[Path] = dataclasses.field(default_factory=set)


@contextlib.contextmanager
def watching() -> Iterator[Activity]:
    """For a job's own process only, since Python cannot remove an audit hook."""
    activity, earlier, active = Activity(), set(sys.modules), True

    def note(event: str, arguments: tuple) -> None:
        if active and event == "open" and not isinstance(arguments[0], int):
            paths = activity.written if arguments[2] & (os.O_WRONLY | os.O_RDWR) else activity.read
            paths.add(Path(os.path.abspath(os.fsdecode(arguments[0]))))

    sys.addaudithook(note)
    try:
        yield activity
    finally:
        active, activity.modules = False, sys.modules.keys() - earlier


def named_modules(settings: Iterable[tuple[str, str]]) -> list[str]:
    """The modules outside tfppo that flags name as `module:callable`."""
    texts = (text for name, text in settings if name not in SETTINGS or SETTINGS[name].names_code)
    modules = re.findall(r"([\w.-]+):[^\W\d]", " ".join(texts))
    return [name for name in modules if name.partition(".")[0] != "tfppo"]


def find(settings: Iterable[tuple[str, str]], activity: Activity) -> Sources:
    """What flags name, what the `activity` used, and whatever else those modules may import."""
    settings, sources = list(settings), Sources()
    named = named_modules(settings)
    waiting = [*named, *activity.modules]
    for name, text in settings:
        if name in _PATHS and text and text not in ("random", "pool") and Path(text).exists():
            newest = max(files.listing(Path(text, "checkpoints"), "[0-9]*.ckpt"), default=text)
            kind = "demonstrations" if name == "demonstrations" else "checkpoint"
            sources.add(f"The {kind} in {text}", Path(newest))
        for quoted in re.findall(_JSON_TEXT, text) if name.endswith("env_kwargs") else ():
            path = Path(os.path.abspath(os.path.expanduser(json.loads(quoted or '""'))))
            is_new = os.path.exists(path) and path not in activity.read | activity.written
            if is_new and _is_users(path) and not Path.cwd().is_relative_to(path):
                sources.add(_file_name(path), path)
                sources.unsure.add(_file_name(path))
        if name == "program" and text.endswith(".py") and Path(text).is_file():
            sources.add(_file_name(Path(text).absolute()), Path(text))
            waiting += _imports(Path(text), "")
    while waiting:
        for name, path in _modules_of(waiting.pop()):
            if f"The module {name}" not in sources.paths and (name in named or _is_users(path)):
                sources.add(f"The module {name}", path)
                waiting += _imports(path, name) if _is_users(path) else []
    for path in activity.read - activity.written - set(sources.paths.values()):
        if _is_users(path) and path.is_file() and path.suffix != ".pyc":
            sources.add(_file_name(path), path)
    return sources


def _modules_of(name: str) -> Iterator[tuple[str, Path]]:
    """The files that importing `name` would run, with its packages. None of them is run."""
    folders, parts = [os.getcwd(), *sys.path], name.split(".")
    for count, part in enumerate(parts, start=1):
        module = ".".join(parts[:count])
        spec = getattr(sys.modules.get(module), "__spec__", None)
        if not (spec := spec or (PathFinder.find_spec(part, folders) if part else None)):
            return
        if spec.has_location and spec.origin and Path(spec.origin).is_file():
            yield module, Path(spec.origin)
        folders = list(spec.submodule_search_locations or ())


def _imports(path: Path, module: str) -> Iterator[str]:
    """Those inside functions too, which may run only late in training."""
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    with contextlib.suppress(SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{parent}.{alias.name}" for alias in node.names)


def _is_users(path: Path) -> bool:
    """Whether it lies outside Python, its packages, the system and the home's hidden folders."""
    ours = Path(tfppo.__file__).parent
    foreign = [ours, ours.with_name("configs"), sysconfig.get_path("stdlib"), *_SYSTEM]
    if {"site-packages", "dist-packages"} & set(path.parts) or path.parent.suffix == ".egg-info":
        return False
    is_hidden = str(path).startswith(os.path.expanduser(f"~{os.sep}."))
    is_code = path.suffix == ".py" or path.is_relative_to(Path.cwd())
    return (is_code or not is_hidden) and not any(path.is_relative_to(str(x)) for x in foreign)


def _file_name(path: Path) -> str:
    """It stays the same when the working directory is moved, or is on another machine."""
    here = Path.cwd()
    return f"The file {(path.relative_to(here) if path.is_relative_to(here) else path).as_posix()}"


def _digest(path: Path) -> str:
    if path.is_dir():
        paths = sorted(itertools.islice(filter(Path.is_file, path.rglob("*")), _MOST_FILES))
        return hashlib.sha256(" ".join(map(_digest, paths)).encode()).hexdigest()
    if not path.is_file():  # Reading a socket, a pipe or a device might never end.
        return ""
    status = path.stat()
    return _digest_of_version(path.absolute(), status.st_size, status.st_ctime_ns, status.st_mtime)


@functools.lru_cache(maxsize=4 * _MOST_FILES)
def _digest_of_version(path: Path, *version: float) -> str:
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum.update(block)
    return checksum.hexdigest()
