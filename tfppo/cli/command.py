"""What every command shares: parsing its flags, and ending on a mistake without a traceback."""

import contextlib
import functools
import io
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfppo.backend import startup
from tfppo.config import imports
from tfppo.config.other_names import nearest_setting
from tfppo.config.settings import SETTINGS
from tfppo.errors import Error, UsageError, brief, with_flags

_COMMANDS = Path(__file__).parent
#: The names that messages spell as flags: the settings, and those of the running command.
_flags = set(SETTINGS)
_DEFINITIONS: dict[type, Callable[..., object]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    list: flags.DEFINE_multi_string,
}

#: By name: a flag's default or, if it has none, its type; its help; and a number's lowest value.
Table = Mapping[str, tuple[Any, ...]]


def command(run: Callable[[list[str]], int | None]) -> Callable[..., int]:
    """Turns `run(arguments)` into a console script that returns its exit status."""

    @functools.wraps(run)
    def main(arguments: Sequence[str] | None = None) -> int:
        startup.set_variables()
        imports.owns_process = True
        warnings.formatwarning = lambda message, *_, **__: f"warning: {respelt(message)}\n"
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # A terminal may lack some of our characters.
                stream.reconfigure(errors="backslashreplace")
        try:
            return run(list(sys.argv[1:] if arguments is None else arguments)) or 0
        except Error as error:
            say(f"error: {respelt(error)}")
            return 2 if isinstance(error, UsageError) else 1
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except BrokenPipeError as error:
            if Path(traceback.extract_tb(error.__traceback__)[-1].filename).parent != _COMMANDS:
                raise  # Some other pipe than the command's own output.
            return 128 + getattr(signal, "SIGPIPE", signal.SIGTERM)
        finally:
            _drop_closed_output()

    return main


def respelt(message: object) -> str:
    return with_flags(str(message), _flags)


def say(message: str) -> None:
    """Prints a note to stderr, if anybody is still reading that."""
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def _drop_closed_output() -> None:
    """Otherwise Python would try the closed pipe again at exit, and complain."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def asks_for_help(arguments: Sequence[str]) -> bool:
    return not {"-h", "-help", "--help", "--helpfull", "--helpshort"}.isdisjoint(arguments)


def parse(
    table: Table, arguments: Sequence[str], usage: str, paths: list[str] | None = None
) -> flags.FlagValues:
    """Answers --help itself. Arguments that are no flags go into `paths`, or are refused."""
    values = flags.FlagValues()
    for name, (default, text, *lowest) in table.items():
        kind, default = (default, None) if isinstance(default, type) else (type(default), default)
        _DEFINITIONS[kind](name, default, text, *lowest, flag_values=values)
    _flags.update(table)
    if asks_for_help(arguments):
        print(usage.strip(), end="\n\n")
        for flag in map(values.__getitem__, table):
            default = "" if flag.default is None else f" (default: {flag.default_as_str})"
            print(f"  --{'[no]' * flag.boolean}{flag.name}")
            print(flags.text_wrap(f"{flag.help}{default}", length=96, indent=" " * 6))
        raise SystemExit(0)
    try:
        others = values(["tfppo", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = nearest_setting(error.flagname, table, "--") or " See --help."
        raise UsageError(f"There is no flag --{brief(error.flagname)}.{hint}") from None
    except flags.Error as error:
        raise UsageError(f"{brief(error, 400)}. See --help.") from None
    if paths is not None:
        paths += others
    elif others:
        raise UsageError(
            f"Unexpected {others[0]!r}. Write --name=value, in quotes if it has spaces."
        )
    return values


def split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """A command's own arguments, and those after -- for tfppo-train."""
    index = [*arguments, "--"].index("--")
    return arguments[:index], arguments[index + 1 :]
