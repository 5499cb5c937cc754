"""What every command shares: parsing its flags, and ending on a mistake without a traceback."""

import functools
import signal
import sys
import warnings
from collections.abc import Callable, Sequence

from absl import flags

from tfppo.errors import Error, UsageError, did_you_mean


def command(run: Callable[[list[str]], int | None]) -> Callable[..., int]:
    """Turns `run(arguments)` into a console script that returns its exit status."""

    @functools.wraps(run)
    def main(arguments: Sequence[str] | None = None) -> int:
        warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
        try:
            return run(list(sys.argv[1:] if arguments is None else arguments)) or 0
        except Error as error:
            print(f"error: {error}", file=sys.stderr)
            return 2 if isinstance(error, UsageError) else 1
        except KeyboardInterrupt:
            return 128 + signal.SIGINT

    return main


def parse(values: flags.FlagValues, arguments: Sequence[str], usage: str) -> list[str]:
    """Fills `values` from `arguments` and returns the positional ones. Answers --help itself."""
    if {"-h", "-help", "--help", "--helpfull", "--helpshort"} & set(arguments):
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
        hint = did_you_mean(error.flagname, values, "--") or " See --help."
        raise UsageError(f"There is no flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise UsageError(f"{error}. See --help.") from None
