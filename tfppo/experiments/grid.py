"""Runs a grid: trains what is new or unfinished, and reuses the rest."""

import contextlib
import functools
from concurrent import futures
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tfppo.experiments import grid_job, inspection, manifest, sources
from tfppo.experiments.cells import TRAINER, Cell, Grid
from tfppo.experiments.console import resumable, say
from tfppo.experiments.sources import Sources
from tfppo.jobs.executors import make_executor
from tfppo.jobs.protocol import Executor, Job, JobFailed
from tfppo.report.runs import require_logged


@resumable()
def run_grid(
    grid: Grid, jobs: int | None = None, metric: str | None = None, **where: Any
) -> dict[Cell, str]:
    """Runs what is unfinished, `jobs` at a time, and returns each failed run with its cause.

    On an exception, Ctrl-C included, the live runs get `grid.stop_seconds` to write a checkpoint.

    Args:
        jobs: By default, one per core.
        metric: A column of progress.csv. The grid stops if the first run to finish lacks it.
        where: `executor`, `job_cores` and `job_gpus`, as the flags of tfppo-compare.

    Raises:
        UsageError: Before any work, if a run was trained with other settings, code or input files,
            or if a file is in the way.
        StorageError: If a file cannot be read or written. The same call goes on from there.
    """
    executor = make_executor(Path(grid.out), grid.stop_seconds, jobs=jobs, **where)
    try:
        cells, against_random = _with_sources(grid, executor), grid.mixes_opponents
        waiting = {k: x for k, x in cells.items() if grid_job.needs_work(k, x, against_random)}
        reused = len(cells) - len(waiting)
        say(f"{len(cells)} runs: {reused} finished earlier, {len(waiting)} to do.")
        _record(cells)
        try:
            return _run(waiting, against_random, metric, executor)
        except (KeyboardInterrupt, SystemExit):
            with contextlib.suppress(OSError):  # The terminal may be gone.
                say("Waiting for the runs' checkpoints. The same command resumes them.")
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
    cores = executor.cores_each(len(cells))
    running, failures, errors = {}, {}, []
    for cell, each in cells.items():
        work = functools.partial(grid_job.complete, cell, each, against_random, cores)
        running[executor.submit(Job(work, reuse="grid"))] = cell
    ended = futures.as_completed(running)
    for future in tqdm(ended, total=len(cells), unit="run", disable=None, leave=False):
        cell, error = running[future], future.exception()
        if isinstance(error, JobFailed):
            failures[cell] = str(error)
            say(f"{cell} failed: {error} See {cell.path / grid_job.OUTPUT}")
        elif error:
            errors.append(error)
            say(f"{cell} is unfinished: {error}")
        else:
            say(f"{cell} finished.")
            if metric:
                require_logged(cell.path, metric)
                metric = None
    if errors:
        raise errors[0]
    return failures
