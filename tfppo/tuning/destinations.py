"""The files in a search's directory, and the refusal to replace any that are the user's."""

import contextlib
import hashlib
import sqlite3
from pathlib import Path

from tfppo.compare.destinations import check_directory, check_file

BEST = "best.flags"
PAGE = "tuning.html"
TABLE = "trials.csv"
DATABASE = "study.db"
LOG = "output.log"

PAGE_TITLE = "tfppo search"
TABLE_COLUMNS = ["trial", "ending", "score", "last_value", "fraction_trained", "seconds", "cause"]
LOG_HEADING = "Output of tfppo-tune's runs"


def check(out: Path, embedded: bool) -> None:
    """Raises unless a search can write to `out`, with its database if that is `embedded`."""
    check_directory(out)
    check_file(out / BEST, _is_unedited)
    check_file(out / PAGE, lambda path: f"<title>{PAGE_TITLE}</title>" in _start(path))
    check_file(out / TABLE, lambda path: _start(path).startswith(",".join(TABLE_COLUMNS)))
    check_file(out / LOG, lambda path: _start(path).startswith(LOG_HEADING))
    if embedded:
        check_file(out / DATABASE, _is_study)


def signed(flags: str) -> str:
    """A flagfile's text under a comment by which an edit shows."""
    digest = hashlib.sha256(flags.encode(errors="backslashreplace")).hexdigest()[:12]
    return f"# Written by tfppo-tune ({digest})\n{flags}"


def _is_unedited(path: Path) -> bool:
    text = _start(path, 2**20)
    return text == signed(text.partition("\n")[2])


def _is_study(path: Path) -> bool:
    """A database with Optuna's tables or, while another process is making them, with none."""
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    except sqlite3.Error:
        return False
    return not tables or "studies" in tables


def _start(path: Path, size: int = 1024) -> str:
    with path.open("rb") as file:
        return file.read(size).decode(errors="replace")
