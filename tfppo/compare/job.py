"""One run's processes: training, then evaluation."""

import contextlib
import csv
import json
import re
import shlex
import subprocess
import sys
from collections.abc import Generator, Iterator
from typing import BinaryIO

from tfppo.compare import flags, layout
from tfppo.compare.grid import Cell
from tfppo.errors import Error

Job = Generator[subprocess.Popen, None, None]


class RunFailed(Error):
    """One run of a grid failed. The others go on."""


def job(cell: Cell, cores: int) -> Job:
    """Does what `cell` still lacks. Yields the live process whenever it would have to wait."""
    cell.path.mkdir(parents=True, exist_ok=True)
    with _locked_log(cell) as log:
        if cell.needs_training():
            request = cell.request()
            (cell.path / layout.EVALUATION).unlink(missing_ok=True)
            yield from _execute(cell.training_command(cores), log)
            (cell.path / layout.COMMAND).write_text(json.dumps(request) + "\n")
        if cell.needs_evaluation():
            output = yield from _execute(cell.evaluation_command(), log)
            results = re.findall(r'^\{.*"mean_return".*\}', output, re.MULTILINE)
            if not results:
                raise RunFailed("The evaluation printed no JSON with a mean_return.")
            (cell.path / layout.EVALUATION).write_text(results[-1] + "\n", encoding="utf-8")


def fraction_done(cell: Cell) -> float:
    """How far training has come, by its own logs, or 0 while they don't say."""
    try:
        header, *_, last, _torn = layout.read_text(cell.path / layout.PROGRESS).split("\n")
        steps = next(csv.DictReader([header, last]))["misc/total_timesteps"]
        return min(float(steps) / float(flags.of_run(cell.path)["num_timesteps"]), 1.0)
    except (ArithmeticError, KeyError, StopIteration, TypeError, ValueError):
        return 0.0


@contextlib.contextmanager
def _locked_log(cell: Cell) -> Iterator[BinaryIO]:
    """The run's log. Its processes inherit the lock, so it holds even if the grid is killed."""
    with open(cell.path / layout.OUTPUT, "a+b", buffering=0) as log:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RunFailed("Another process is still working on this run.") from None
            except OSError:
                pass  # Some network file systems have no locks.
        yield log


def _execute(command: list[str], log: BinaryIO) -> Generator[subprocess.Popen, None, str]:
    """Runs `command` into `log` and returns what it printed."""
    log.write(f"$ {shlex.join(command)}\n".encode(errors="replace"))
    start = log.tell()
    # In its own session, a run hears Ctrl-C only once, from the scheduler.
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
    )
    while process.poll() is None:
        yield process
    log.seek(start)
    output = log.read().decode(errors="replace")
    if process.returncode:
        raise RunFailed(_cause(process.returncode, output))
    return output


def _cause(status: int, output: str) -> str:
    if status < 0:
        return f"Killed by signal {-status}."
    errors = re.findall(r"^error: (.*)", output, re.MULTILINE)
    last_line = output.strip().rpartition("\n")[2]
    return errors[-1] if errors else f"Exit status {status}. {last_line}".strip()
