"""absl flags generated from `Config`, and a `Config` from those that were given."""

from collections.abc import Iterable

from absl import flags

from tfppo.aliases import SettingValue
from tfppo.config import Config, flagfile, values
from tfppo.config.settings import ALIASES, SETTINGS
from tfppo.errors import UsageError


def define(names: Iterable[str] = SETTINGS, defaults: Config | None = None) -> flags.FlagValues:
    """The flags of those settings. The `defaults` are only for --help to show."""
    defined, defaults = flags.FlagValues(), defaults or Config()
    defined.set_gnu_getopt()
    for name in names:
        about, default = SETTINGS[name].help, getattr(defaults, name)
        if flagfile.is_switch(name):
            flags.DEFINE_bool(name, default, about, defined)
        else:
            flags.DEFINE_string(name, values.to_text(default) or None, about, defined)
    for alias, name in ALIASES.items():
        if name in defined:
            flags.DEFINE_string(alias, None, f"baselines' name for --{name}.", defined)
    return defined


def given(defined: flags.FlagValues) -> Config:
    present: dict[str, SettingValue] = {
        ALIASES.get(name, name): defined[name].value for name in defined if defined[name].present
    }
    return Config(**{name: value for name, value in present.items() if name in SETTINGS})


def take_flagfiles(arguments: list[str]) -> tuple[Config, list[str]]:
    """The settings of the flagfiles, and the other arguments. absl's own reader is too strict."""
    config, others, remaining = Config(), [], iter(arguments)
    for argument in remaining:
        name, equals, path = argument.partition("=")
        if name in ("--flagfile", "-flagfile"):
            if not (path := path if equals else next(remaining, "")):
                raise UsageError("--flagfile needs a path: --flagfile=FILE.")
            found = flagfile.read(path)
            config = config.replace(
                **found.given | ({"safe_mode": True} if config.safe_mode else {})
            )
        else:
            others.append(argument)
    return config, others


def refuse_positional(arguments: list[str]) -> None:
    if arguments:
        raise UsageError(f"Unexpected {arguments[0]!r}. Write every setting as --name=value.")
