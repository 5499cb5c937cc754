"""Opens the database that holds a search, and turns its failures into short errors."""

import contextlib
import random
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

import optuna
import sqlalchemy
from optuna.storages import RDBStorage

from tfppo.errors import StorageError, UsageError, brief

_EXAMPLE = "postgresql+psycopg://USER:PASSWORD@HOST/DATABASE"
#: A command gives a sign of life for its runs this often, and loses them after this much silence.
BEAT_SECONDS, SILENCE_SECONDS = 5, 60
ERRORS = (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)


def embedded_url(path: Path) -> str:
    """As SQLite's own URI, since SQLAlchemy's versions differ on a path with `?` or `%`."""
    url = sqlalchemy.URL.create("sqlite", database=path.absolute().as_uri(), query={"uri": "true"})
    return url.render_as_string()


def is_study(path: Path) -> bool:
    """A database with Optuna's tables or, while another process is making them, with none."""
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    except sqlite3.OperationalError as error:
        raise StorageError(f"Cannot read {path}: {error}.") from None
    except sqlite3.DatabaseError:
        return False
    return not tables or "studies" in tables


@contextlib.contextmanager
def connected(url: str) -> Iterator[RDBStorage]:
    """The storage at `url`. No message shows its password."""
    try:
        parsed = sqlalchemy.make_url(url)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise UsageError(f"--storage must be a database's URL, such as {_EXAMPLE}.") from None
    shown = parsed.set(query={}).render_as_string(hide_password=True)
    is_sqlite = parsed.get_backend_name() == "sqlite"
    if is_sqlite and parsed.database in (None, "", ":memory:"):
        raise UsageError("--storage is in memory, where the trials cannot reach it. Drop it.")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    options = {"connect_args": {"timeout": 60}} if is_sqlite else {"pool_pre_ping": True}
    template = url.replace("{", "{{").replace("}", "}}")  # Optuna formats it.
    for attempts_left in reversed(range(5)):
        try:
            storage = RDBStorage(
                template, options, heartbeat_interval=BEAT_SECONDS, grace_period=SILENCE_SECONDS
            )
            break
        except (ImportError, sqlalchemy.exc.ArgumentError) as error:
            raise UsageError(
                f"{shown} has no driver here: {_reason(error.__cause__ or error)} For PostgreSQL, "
                f"run pip install 'psycopg[binary]' and write {_EXAMPLE}."
            ) from None
        except (*ERRORS, RuntimeError, AssertionError) as error:
            if not attempts_left:
                raise UsageError(f"Cannot open the database {shown}: {_reason(error)}") from None
            # Two searches that start together on a new database both try to make its tables.
            time.sleep(random.uniform(0.1, 0.4))
    try:
        yield storage
    except ERRORS as error:
        raise StorageError(
            f"The database {shown} failed: {_reason(error)} The same command resumes the search."
        ) from None
    finally:
        storage.remove_session()
        storage.engine.dispose()


def _reason(error: BaseException) -> str:
    """The driver's own words, without the statement that failed."""
    if isinstance(error, optuna.exceptions.StorageInternalError):
        error = error.__cause__ or error
    return brief(getattr(error, "orig", None) or error, 300).rstrip(".?") + "."
