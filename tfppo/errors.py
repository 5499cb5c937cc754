"""The errors that tfppo raises on purpose. Each message names the cause and, if known, the fix."""

import difflib
import re
from collections.abc import Collection, Iterable


class Error(Exception):
    """Base of tfppo's own errors. The commands print these without a traceback."""


class UsageError(Error, ValueError):
    """A setting, argument or file that cannot work."""


class NotFoundError(UsageError):
    """An environment, module or package that a setting names is not on this machine."""


class EnvError(Error, RuntimeError):
    """An environment broke its contract, or its worker process raised, died or stalled."""


class NonFiniteError(Error, FloatingPointError):
    """A loss term or gradient was NaN or infinite. The update was undone."""


class StorageError(Error, OSError):
    """A file could not be written, for instance because the disk is full."""


class ClusterError(Error, ConnectionError):
    """Another training worker died, cannot be reached or disagrees with this one."""


def with_flags(message: str, settings: Collection[str]) -> str:
    """`message` for the user of a command. Messages write a setting as `name` or `name=value`."""

    def flag(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        if name not in settings:
            return found[0]
        if value in (None, "True", "False"):
            return f"--{'no' * (value == 'False')}{name}"
        return f"--{name}=" + re.sub(r"^'([^\s']*)'$|^None$", lambda x: x[1] or "", value)

    return re.sub(r"`(?P<name>\w+)(?:=(?P<value>[^`]*))?`", flag, message)


def did_you_mean(word: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence to append to a message, or nothing if no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""


def missing_extra(what: str, extra: str) -> NotFoundError:
    return NotFoundError(
        f"{what} needs the {extra} extra. In tfppo's source folder, run: pip install '.[{extra}]'"
    )


def brief(thing: object, limit: int = 160) -> str:
    """`thing` on one line, with its middle cut out if it is long."""
    text = " ".join(str(thing).split())
    return text if len(text) <= limit else f"{text[: limit - 40]} ... {text[-35:]}"
