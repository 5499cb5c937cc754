"""Runs a grid's jobs side by side, under one progress bar."""

import contextlib
import errno
import os
import select
import stat
import sys
import time
from collections import deque
from collections.abc import Collection

from tqdm import tqdm

from tfppo import resources
from tfppo.compare import layout, plan, sources, terminal
from tfppo.compare.grid import Cell, Grid
from tfppo.compare.job import Job, fraction_done, job
from tfppo.compare.processes import Process
from tfppo.errors import Error

_POLL_SECONDS = 0.1
_BAR = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"


def run_grid(grid: Grid, jobs: int | None = None) -> dict[Cell, str]:
    """Runs what is unfinished, `jobs` at a time (default: one per core).

    Returns the runs that failed, each with its cause. Raises `UsageError` before any work if a run
    was trained with other settings, or if a file is in the way. On an exception, Ctrl-C and a
    closed output pipe included, the live runs get `grid.stop_seconds` to write a checkpoint.
    """
    cells = grid.cells()
    waiting = deque(task.cell for task in plan.tasks(grid))
    for warning in sources.warnings(grid):
        _say(f"warning: {warning}")
    total = len(waiting)
    jobs = min(jobs or resources.cores(), total)
    _say(f"{len(cells)} runs: {len(cells) - total} finished earlier, {total} to do.")

    running: dict[Cell, Job] = {}
    processes: dict[Cell, Process] = {}
    failures: dict[Cell, str] = {}
    bar = tqdm(total=total, bar_format=_BAR, disable=None, leave=False, smoothing=0)
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                cell = waiting.popleft()
                running[cell] = job(cell, cores=max(1, resources.cores() // jobs))
            for cell in list(running):
                try:
                    processes[cell] = next(running[cell])
                except StopIteration:
                    del running[cell]
                    _say(f"{cell} finished.")
                except (Error, OSError) as error:
                    del running[cell]
                    failures[cell] = str(error)
                    _say(f"{cell} failed: {error} See {cell.path / layout.OUTPUT}")
            _show(bar, total - len(waiting) - len(running), running)
            _require_readers()
            time.sleep(_POLL_SECONDS)
    finally:
        with contextlib.suppress(OSError):
            bar.close()
        _stop([process for process in processes.values() if process.status() is None])
    return failures


def _say(message: str) -> None:
    tqdm.write(terminal.encodable(terminal.printable(message), sys.stderr), file=sys.stderr)


def _require_readers() -> None:
    """Raises as a write would if the output's reader is gone. The next write may be hours away."""
    if not hasattr(select, "poll"):
        return
    pipes = select.poll()
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                pipes.register(descriptor, select.POLLOUT)
    if any(events & (select.POLLERR | select.POLLHUP) for _, events in pipes.poll(0)):
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def _show(bar: tqdm, done: int, running: Collection[Cell]) -> None:
    if not bar.disable and time.time() - bar.last_print_t >= 1:
        bar.last_print_t = time.time()
        bar.n = done + sum(map(fraction_done, running))
        bar.set_description_str(f"{done}/{bar.total} runs, {len(running)} running")


def _stop(processes: Collection[Process]) -> None:
    try:
        for process in processes:
            process.stop()
        if processes:
            with contextlib.suppress(OSError):  # The terminal or the pipe may be gone.
                _say("Waiting for the runs' checkpoints. The same command resumes them.")
        for process in processes:
            process.wait()
    finally:  # Only a second interruption leaves any alive.
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()
