"""Runs a grid: trains what is new or unfinished, and reuses the rest."""

import contextlib
import functools
import sys
from concurrent import futures

from tqdm import tqdm

from tfppo import resources
from tfppo.errors import UsageError
from tfppo.experiments import grid_job, inspection, manifest, sources
from tfppo.experiments.cells import TRAINER, Cell, Grid
from tfppo.experiments.sources import Sources
from tfppo.experiments.storage_errors import resumable
from tfppo.jobs.local import LocalExecutor
from tfppo.jobs.protocol import Executor, Job, JobFailed
from tfppo.report.text import printable

_LISTED = 5


@resumable()
def run_grid(grid: Grid, jobs: int | None = None, metric: str | None = None) -> dict[Cell, str]:
    """Runs what is unfinished, `jobs` at a time, and returns each failed run with its cause.

    On an exception, Ctrl-C included, the live runs get `grid.stop_seconds` to write a checkpoint.

    Args:
        jobs: By default, one per core.
        metric: A column of progress.csv. The grid stops if the first run to finish lacks it.

    Raises:
        UsageError: Before any work, if a run was trained with other settings, code or input files,
            or if a file is in the way.
        StorageError: If a file cannot be read or written. The same call goes on from there.
    """
    executor = LocalExecutor(jobs or resources.cores(), orphan_seconds=grid.stop_seconds)
    try:
        cells = _with_sources(grid, executor)
        waiting = _unfinished(cells, against_random := grid.mixes_opponents)
        reused = len(cells) - len(waiting)
        _say(f"{len(cells)} runs: {reused} finished earlier, {len(waiting)} to do.")
        _record(cells)
        try:
            return _run({cell: cells[cell] for cell in waiting}, against_random, metric, executor)
        except (KeyboardInterrupt, SystemExit):
            with contextlib.suppress(OSError):  # The terminal may be gone.
                _say("Waiting for the runs' checkpoints. The same command resumes them.")
            raise
        finally:
            executor.stop(grid.stop_seconds)
            _record({cell: each for cell, each in cells.items() if each.unsure})
    finally:
        executor.stop(0)


def _with_sources(grid: Grid, executor: Executor) -> dict[Cell, Sources]:
    """The user's code is imported in a process of its own, once per variant and environment."""
    cells, found = grid.cells(), {}
    program = [] if grid.trainer == TRAINER else [("program", word) for word in grid.trainer]
    kinds = {(cell.env, cell.variant): cell for cell in cells}
    inspections = {
        kind: executor.submit(Job(functools.partial(inspection.find_sources, cell.flags)))
        for kind, cell in kinds.items()
        if not program and (sources.named_modules(cell.given.items()) or "load_path" in cell.given)
    }
    for kind, cell in kinds.items():
        if kind in inspections and not isinstance(inspections[kind].exception(), JobFailed):
            found[kind] = inspections[kind].result()
        else:  # If the inspection crashed, so will the run.
            found[kind] = sources.find([*cell.given.items(), *program], sources.Activity())
    return {cell: found[cell.env, cell.variant] for cell in cells}


def _unfinished(cells: dict[Cell, Sources], against_random: bool) -> list[Cell]:
    """The runs that need work. Refuses the grid if any run cannot be reused."""
    needs = {cell: grid_job.needs(cell, each, against_random) for cell, each in cells.items()}
    lines = [
        f"\n  {cell.path}: {'; '.join(each.conflicts[:_LISTED])}"
        for cell, each in needs.items()
        if each.conflicts
    ]
    if lines:
        more = f"\n  and {len(lines) - _LISTED} more" if len(lines) > _LISTED else ""
        raise UsageError(
            f"These runs were trained with other settings or files:{''.join(lines[:_LISTED])}{more}"
            "\nRestore the earlier ones, or train anew under another variant name or --out. "
            "A run is extended only by giving a higher --num_timesteps."
        )
    return [cell for cell, each in needs.items() if each.train or each.evaluate]


def _record(cells: dict[Cell, Sources]) -> None:
    """Adds to each manifest the sources that it does not know yet."""
    for cell, each in cells.items():
        record = manifest.read(cell.path)
        if record and (known := each.added_to(record.sources)) != record.sources:
            record.write(cell.path, sources=known)


def _run(
    cells: dict[Cell, Sources], against_random: bool, metric: str | None, executor: Executor
) -> dict[Cell, str]:
    """An error that is no fault of a run's is raised once the others have ended."""
    cores = max(1, resources.cores() // max(1, min(executor.slots, len(cells))))
    running, failures, errors = {}, {}, []
    for cell, each in cells.items():
        work = functools.partial(grid_job.complete, cell, each, against_random, cores)
        running[executor.submit(Job(work, reuse="grid"))] = cell
    ended = futures.as_completed(running)
    for future in tqdm(ended, total=len(cells), unit="run", disable=None, leave=False):
        cell, error = running[future], future.exception()
        if isinstance(error, JobFailed):
            failures[cell] = str(error)
            _say(f"{cell} failed: {error} See {cell.path / grid_job.OUTPUT}")
        elif error:
            errors.append(error)
            _say(f"{cell} is unfinished: {error}")
        else:
            _say(f"{cell} finished.")
            if metric:
                from tfppo.report.runs import require_logged

                require_logged(cell.path, metric)
                metric = None
    if errors:
        raise errors[0]
    return failures


def _say(message: str) -> None:
    encoding = getattr(sys.stderr, "encoding", None) or "utf-8"
    tqdm.write(printable(message).encode(encoding, "backslashreplace").decode(encoding), sys.stderr)
