"""One run's processes: training, then evaluation."""

import contextlib
import csv
import dataclasses
import os
import re
import shlex
import sys
from collections.abc import Generator, Iterator
from typing import BinaryIO

from tfppo.compare import flags, layout, plan, record, reuse, sources
from tfppo.compare.grid import Cell
from tfppo.compare.processes import Process
from tfppo.errors import Error
from tfppo.storage import files

_OUTPUT_BYTES = 2**22

Job = Generator[Process, None, None]


class RunFailed(Error):
    """One run of a grid failed. The others go on."""


def job(cell: Cell, cores: int) -> Job:
    """Does what `cell` still lacks. Yields the live process whenever it would have to wait."""
    cell.path.mkdir(parents=True, exist_ok=True)
    with _locked_log(cell) as log:
        task = plan.task(cell)  # Again, since it may have waited for hours.
        if task.conflicts:
            raise plan.refusal([task])
        if task.train:
            yield from _train(cell, cores, log)
        elif task.save:
            yield from _execute(cell, cell.training_command(cores), log)
            _record_finished(cell, _request(cell))
        if task.evaluate:
            output = yield from _execute(cell, cell.evaluation_command(), log)
            results = re.findall(r'^\{.*"mean_return".*\}', output, re.MULTILINE)
            if not results:
                raise RunFailed("The evaluation printed no JSON with a mean_return.")
            files.write_text(cell.path / layout.EVALUATION, results[-1] + "\n")


def fraction_done(cell: Cell) -> float:
    """How far training has come, by its own logs, or 0 while they don't say."""
    try:
        header, *_, last, _torn = layout.read_text(cell.path / layout.PROGRESS).split("\n")
        steps = next(csv.DictReader([header, last]))["misc/total_timesteps"]
        return min(float(steps) / float(flags.of_run(cell.path)["num_timesteps"]), 1.0)
    except (ArithmeticError, KeyError, StopIteration, TypeError, ValueError):
        return 0.0


def _train(cell: Cell, cores: int, log: BinaryIO) -> Job:
    """Records the request first, so that even a run that is killed has its settings on record."""
    earlier, request, logs = record.read(cell.path), _request(cell), _state_of_logs(cell)
    request.write(cell.path)
    try:
        yield from _execute(cell, cell.training_command(cores), log)
    except RunFailed:
        if earlier and _state_of_logs(cell) == logs:  # The trainer refused, and changed nothing.
            earlier.write(cell.path)
        raise
    (cell.path / layout.EVALUATION).unlink(missing_ok=True)
    _record_finished(cell, request)


def _request(cell: Cell) -> record.Record:
    """A run that goes on keeps the preset and the sources with which it started."""
    earlier = record.read(cell.path) if layout.results(cell.path) else None
    return record.Record(
        flags=cell.flags,
        flagfiles=record.flagfile_digests(cell.flags),
        given=cell.given,
        preset=earlier.preset if earlier else None,
        sources=sources.at_start(cell),
        model=str(cell.model) if cell.model else None,
        finished=False,
    )


def _record_finished(cell: Cell, request: record.Record) -> None:
    preset = request.preset or reuse.preset_of(flags.of_run(cell.path))
    dataclasses.replace(request, preset=preset, finished=True).write(cell.path)


def _state_of_logs(cell: Cell) -> dict[str, tuple[int, int]]:
    found = {str(path): path.stat() for path in layout.results(cell.path)}
    return {name: (status.st_size, status.st_mtime_ns) for name, status in found.items()}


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


def _execute(cell: Cell, command: list[str], log: BinaryIO) -> Generator[Process, None, str]:
    """Runs `command` into `log` and returns the end of what it printed."""
    log.write(f"$ {shlex.join(command)}\n".encode(errors="replace"))
    start = log.tell()
    process = Process(command, log, cell.grid.stop_seconds)
    while (status := process.status()) is None:
        yield process
    log.seek(max(start, log.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
    output = log.read().decode(errors="replace")
    if status:
        raise RunFailed(_cause(status, output))
    return output


def _cause(status: int, output: str) -> str:
    if status < 0:
        return f"Killed by signal {-status}."
    errors = re.findall(r"^error: (.*)", output, re.MULTILINE)
    last_line = output.strip().rpartition("\n")[2]
    return errors[-1].strip() if errors else f"Exit status {status}. {last_line}".strip()
