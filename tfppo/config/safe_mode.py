"""Decides which of the code that a stored file names may be run."""

import importlib.machinery
import importlib.util
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Collection
from pathlib import Path

from tfppo.config.imports import PYTHON_OBJECT, UNITY, import_module
from tfppo.config.settings import SETTINGS, Config
from tfppo.errors import UsageError, brief

#: The parts of tfppo that a setting can name. The rest has functions that write files.
_OUR_PARTS = ("advantages", "distributions", "examples", "maths.advantages", "tensor")


def vet_code(
    config: Config, names: Collection[str], origin: object, safe_mode: bool | None
) -> None:
    """Refuses the code that those settings of the file at `origin` name, unless it may be run.

    By default it may if it is one of tfppo's parts or the user's own: outside the standard
    library, the installed packages and the loaded directory. With `safe_mode=True` none may.
    """
    if safe_mode is False:
        return
    text = config.as_text()
    refused = [
        f"`{name}={brief(ascii(text[name])[1:-1])}`"
        for name, about in SETTINGS.items()
        if about.names_code and name in names
        if any(safe_mode or not _is_trusted(code, origin) for code in _code_in(text[name]))
    ]
    if "compile_cache" in names and config.compile_cache not in ("auto", ""):
        refused.append(f"`compile_cache={brief(config.compile_cache)}`")  # It holds machine code.
    if refused:
        why = "which safe_mode does not run" if safe_mode else "which is not your own"
        raise UsageError(
            f"{origin} names code, {why}: {' '.join(refused)}. If you trust it, give those "
            "settings yourself, or set `safe_mode=False`."
        )


def _code_in(text: str) -> list[str]:
    if text.startswith(UNITY) and text != f"{UNITY}editor":
        return [text, *_code_in(text.removeprefix(UNITY).partition(",")[2])]
    return [entry for entry in text.split(",") if ":" in entry and entry != PYTHON_OBJECT]


def _is_trusted(name: str, origin: object) -> bool:
    """A module is judged before it is imported, and then so is what it lends from other modules."""
    if name.startswith(UNITY):
        return _may_launch(Path(name.removeprefix(UNITY)).expanduser(), origin)
    module, _, attributes = name.partition(":")
    if not _may_import(module, origin):
        return False
    if _location(module) is None:
        return True  # Nothing can run, and the loader will say what is missing.
    thing: object = import_module(module)
    for attribute in attributes.split("."):
        thing = getattr(thing, attribute, None)
        if inspect.ismodule(thing):
            home = thing.__name__
        elif inspect.isclass(thing) or inspect.isroutine(thing):
            home = getattr(thing, "__module__", None) or "builtins"
        else:
            continue
        if not _may_import(home, origin):
            return False
    return True


def _may_launch(build: Path, origin: object) -> bool:
    """A build is the user's own if it is no program of the system's, and did not come along."""
    system = [*os.get_exec_path(), sys.prefix, "/usr", "/etc", os.environ.get("SYSTEMROOT")]
    foreign = [Path(each) for each in system if each and os.path.isabs(each)]
    foreign += _loaded_directories(Path(str(origin)).expanduser())
    places = build.resolve(), build.parent.resolve() / build.name
    return not any(x.is_relative_to(each.resolve()) for x in places for each in foreign)


def _may_import(module: str, origin: object) -> bool:
    if module.partition(".")[0] == "tfppo":
        return f"{module}.".startswith(tuple(f"tfppo.{part}." for part in _OUR_PARTS))
    if (location := _location(module)) is None:
        return True
    libraries = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")]
    libraries += [*site.getsitepackages(), site.getusersitepackages()]
    foreign = [*map(Path, libraries), *_loaded_directories(Path(str(origin)).expanduser())]
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(location.parts)
    return not (is_installed or any(location.is_relative_to(each.resolve()) for each in foreign))


def _location(module: str) -> Path | None:
    """The file or folder that importing `module` would run, found without running any."""
    package, *inner = module.split(".")
    if package in (*sys.builtin_module_names, "__main__"):
        return Path(sysconfig.get_path("stdlib")).resolve()
    if not package:
        return None
    finder = importlib.machinery.PathFinder
    spec = None if package in sys.modules else finder.find_spec(package, [os.getcwd()])
    if not (spec and spec.origin):
        spec = importlib.util.find_spec(package) or spec
    if spec is None:
        return None
    for folder in spec.submodule_search_locations or ():
        path = Path(folder, *inner)
        if path.exists() or path.with_name(f"{path.name}.py").exists():
            return path.resolve()
    if spec.has_location and spec.origin:
        return Path(spec.origin).resolve()
    return Path(sysconfig.get_path("stdlib")).resolve()  # Frozen, or in no place that we can judge.


def _loaded_directories(origin: Path) -> list[Path]:
    """`origin` if it is a directory, and any run that it is a part of."""
    origin = origin.resolve()
    runs = [folder for folder in origin.parents if (folder / "config.flags").is_file()]
    return [origin, *(run for run in runs if (run / "metadata.json").is_file())]
