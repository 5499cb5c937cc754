"""tfppo, through its training command, which is what starts data-parallel workers."""

import collections
import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

_TURN_SECONDS, _WARMUP = 1.5, 8
_PHASES = ("environment", "acting", "update", "logging")


class _Run:
    """It ends with the probe's process group. `release` is a checkout to run instead of this."""

    def __init__(self, log_path: Path, settings: dict[str, Any], release: str | None = None):
        settings = {"seed": 0, "progress": False, "log_path": log_path} | settings
        flags = [f"--{name}={value}" for name, value in settings.items()]
        command = [sys.executable, "-m", "tfppo.cli.train", *flags]
        environment = os.environ | {"PYTHONPATH": release or os.getcwd()}
        self._process = subprocess.Popen(command, cwd=release, env=environment)
        self._progress = log_path / "progress.csv"

    def updates(self) -> int:
        if self._process.poll() is not None:
            raise RuntimeError("The run has ended.")
        return self._progress.read_bytes().count(b"\n") - 1 if self._progress.exists() else 0

    def wait_for(self, updates: int) -> None:
        while self.updates() < updates:
            time.sleep(0.05)

    def between(self, first: int, last: int) -> dict[str, float]:
        """By the run's own log: what its running totals gained from one update to another."""
        rows = list(csv.DictReader(self._progress.read_text().splitlines()))
        totals = ("misc/total_timesteps", "misc/time_elapsed", *(f"time/{x}" for x in _PHASES))
        return {key: float(rows[last - 1][key]) - float(rows[first - 1][key]) for key in totals}


def launch(log_path: Path, settings: dict[str, Any], release: str | None = None) -> dict[str, Any]:
    _Run(log_path, settings, release).wait_for(1)
    return {"first_update_at": time.time()}


def speed(log_path: Path, settings: dict[str, Any], seconds: float, apart: int) -> dict[str, Any]:
    """Steps per second over all workers, and the share of each phase in the chief's time.

    With `apart`, that many separate runs get a core each, and their speeds are added up.
    """
    runs, cores = [], sorted(os.sched_getaffinity(0))
    for i in range(apart or 1):
        os.sched_setaffinity(0, [cores[i]] if apart else cores)
        runs.append(_Run(log_path / str(i), settings))
    runs[0].wait_for(1)
    first_update_at = time.time()
    for run in runs:
        run.wait_for(_WARMUP)
    totals = [collections.Counter[str]() for _ in runs]
    while totals[0]["misc/time_elapsed"] < seconds:
        _wait_for_a_turn()
        firsts = [run.updates() + 2 for run in runs]  # The clock ran on while they were stopped.
        time.sleep(_TURN_SECONDS)
        for run, first, total in zip(runs, firsts, totals, strict=True):
            run.wait_for(first + 1)
            total.update(run.between(first, run.updates()))
    _wait_for_a_turn()
    return {
        "first_update_at": first_update_at,
        "speed": sum(each["misc/total_timesteps"] / each["misc/time_elapsed"] for each in totals),
        "shares": {x: totals[0][f"time/{x}"] / totals[0]["misc/time_elapsed"] for x in _PHASES},
    }


def _wait_for_a_turn() -> None:
    """Stops this process and the runs. The bench wakes this one."""
    os.killpg(0, signal.SIGSTOP)
    os.killpg(0, signal.SIGCONT)
