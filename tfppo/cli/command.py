"""What every command shares: parsing its flags, and ending on a mistake without a traceback."""

import contextlib
import functools
import io
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from absl import flags

from tfppo.backend import startup
from tfppo.config import imports
from tfppo.config.other_names import nearest_setting
from tfppo.config.settings import SETTINGS
from tfppo.errors import Error, UsageError, brief, with_flags

_COMMANDS = Path(__file__).parent
#: The names that messages spell as flags: the settings, and those of the running command.
_flags = set(SETTINGS)


def command(run: Callable[[list[str]], int | None]) -> Callable[..., int]:
    """Turns `run(arguments)` into a console script that returns its exit status."""

    @functools.wraps(run)
    def main(arguments: Sequence[str] | None = None) -> int:
        startup.set_variables()
        imports.owns_process = True
        warnings.formatwarning = lambda message, *_, **__: f"warning: {_respelt(message)}\n"
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # A terminal may lack some of our characters.
                stream.reconfigure(errors="backslashreplace")
        try:
            return run(list(sys.argv[1:] if arguments is None else arguments)) or 0
        except Error as error:
            say(f"error: {_respelt(error)}")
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


def _respelt(message: object) -> str:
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


def parse(values: flags.FlagValues, arguments: Sequence[str], usage: str) -> list[str]:
    """Fills `values` from `arguments` and returns the positional ones. Answers --help itself."""
    _flags.update(values)
    if asks_for_help(arguments):
        print(usage.strip(), end="\n\n")
        for name in values:
            flag = values[name]
            default = "" if flag.default is None else f" (default: {flag.default_as_str})"
            print(f"  --{'[no]' * flag.boolean}{name}")
            print(flags.text_wrap(f"{flag.help}{default}", length=96, indent=" " * 6))
        raise SystemExit(0)
    try:
        return values(["tfppo", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = nearest_setting(error.flagname, values, "--") or " See --help."
        raise UsageError(f"There is no flag --{brief(error.flagname)}.{hint}") from None
    except flags.Error as error:
        raise UsageError(f"{brief(error, 400)}. See --help.") from None
