"""Runs a grid's jobs side by side, under one progress bar."""

import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Collection

from tqdm import tqdm

from tfppo.compare import layout
from tfppo.compare.grid import Cell, Grid
from tfppo.compare.job import Job, RunFailed, fraction_done, job

_POLL_SECONDS = 0.1
_BAR = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"


def run_grid(grid: Grid, jobs: int | None = None) -> dict[Cell, str]:
    """Runs what is unfinished, `jobs` at a time (default: one per core).

    Returns the runs that failed, each with its cause. On an exception, Ctrl-C included, the
    live runs get SIGTERM and the time to write a checkpoint.
    """
    cells = grid.cells()
    waiting = deque(cell for cell in cells if cell.needs_training() or cell.needs_evaluation())
    total = len(waiting)
    jobs = min(jobs or available_cores(), total)
    _say(f"{len(cells)} runs: {len(cells) - total} finished earlier, {total} to do.")

    running: dict[Cell, Job] = {}
    processes: dict[Cell, subprocess.Popen] = {}
    failures: dict[Cell, str] = {}
    bar = tqdm(total=total, bar_format=_BAR, disable=None, leave=False, smoothing=0)
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                cell = waiting.popleft()
                running[cell] = job(cell, cores=max(1, available_cores() // jobs))
            for cell in list(running):
                try:
                    processes[cell] = next(running[cell])
                except StopIteration:
                    del running[cell]
                    _say(f"{cell} finished.")
                except (RunFailed, OSError) as error:
                    del running[cell]
                    failures[cell] = str(error)
                    _say(f"{cell} failed: {error} See {cell.path / layout.OUTPUT}")
            _show(bar, total - len(waiting) - len(running), running)
            time.sleep(_POLL_SECONDS)
    finally:
        bar.close()
        _stop([process for process in processes.values() if process.poll() is None])
    return failures


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def _show(bar: tqdm, done: int, running: Collection[Cell]) -> None:
    if not bar.disable and time.time() - bar.last_print_t >= 1:
        bar.last_print_t = time.time()
        bar.n = done + sum(map(fraction_done, running))
        bar.set_description_str(f"{done}/{bar.total} runs, {len(running)} running")


def _stop(processes: Collection[subprocess.Popen]) -> None:
    try:
        for process in processes:
            process.terminate()
        if processes:
            _say("Waiting for the runs' checkpoints. The same command resumes them.")
        for process in processes:
            process.wait()
    finally:  # Only a second interruption leaves any alive.
        for process in processes:
            process.kill()
