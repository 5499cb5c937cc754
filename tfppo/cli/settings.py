"""absl flags generated from `Config`, and a `Config` from those that were given."""

from collections.abc import Iterable

from absl import flags

from tfppo.cli.command import Table
from tfppo.config import Config, flagfile, values
from tfppo.config.safe_mode import vet_code
from tfppo.config.settings import ALIASES, SETTINGS
from tfppo.errors import UsageError


def table(names: Iterable[str] = SETTINGS, defaults: Config | None = None) -> Table:
    """The flags of those settings. The `defaults` are only for --help to show."""
    rows, defaults = dict[str, tuple[object, str]](), defaults or Config()
    for name in names:
        value = getattr(defaults, name)
        if flagfile.is_switch(name):
            rows[name] = bool if value is None else value, SETTINGS[name].help
        else:
            rows[name] = values.to_text(value) or str, SETTINGS[name].help
    return rows | {k: (str, f"baselines' name for --{x}.") for k, x in ALIASES.items() if x in rows}


def given(defined: flags.FlagValues) -> Config:
    present = {ALIASES.get(x, x): getattr(defined, x) for x in defined if defined[x].present}
    return Config(**{name: value for name, value in present.items() if name in SETTINGS})


def find_flagfiles(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The paths of the flagfiles, and the other arguments. absl's own reader is too strict."""
    paths, others, remaining = [], [], iter(arguments)
    for argument in remaining:
        name, equals, path = argument.partition("=")
        if name in ("--flagfile", "-flagfile"):
            if not (path := path if equals else next(remaining, "")):
                raise UsageError("--flagfile needs a path: --flagfile=FILE.")
            paths.append(path)
        else:
            others.append(argument)
    return paths, others


def merged(flagfiles: list[str], typed: Config) -> Config:
    """The `typed` settings on top of those of the flagfiles, which may be a stranger's."""
    found = [flagfile.read(path) for path in flagfiles]
    safe_mode = True if any(each.safe_mode for each in found) else typed.safe_mode
    safe_mode = typed.given.get("safe_mode", safe_mode)
    config = Config()
    for path, each in zip(flagfiles, found, strict=True):
        vet_code(each, SETTINGS.keys() - typed.given.keys(), path, safe_mode)
        ignored = [k for k in each.given if SETTINGS[k].per_launch] if safe_mode else ["safe_mode"]
        config = config.replace(**{k: x for k, x in each.given.items() if k not in ignored})
    return config.replace(**typed.given | ({"safe_mode": True} if safe_mode else {}))
