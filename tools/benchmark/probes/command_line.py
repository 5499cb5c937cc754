"""tfppo, through its training command, which is what starts data-parallel workers."""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


def train(
    log_path: Path, settings: dict[str, Any], warmup: int, updates: int, release: str | None = None
) -> dict[str, float]:
    """When the first update ended, and steps per second over the `updates` after `warmup`.

    The speed is over all workers, by the run's own log. `release` is a checkout to run instead.
    """
    settings = {"seed": 0, "progress": False, "log_path": log_path} | settings
    flags = [f"--{name}={value}" for name, value in settings.items()]
    command = [sys.executable, "-m", "tfppo.cli.train", *flags]
    environment = os.environ | {"PYTHONPATH": release or os.getcwd()}
    with subprocess.Popen(command, cwd=release, env=environment) as process:
        _await_rows(log_path, 1, process)
        sample = {"first_update_at": time.time()}
        rows = _await_rows(log_path, warmup + updates, process)
        process.kill()
    if updates:
        steps, seconds = (
            float(rows[warmup + updates - 1][column]) - float(rows[warmup - 1][column])
            for column in ("misc/total_timesteps", "misc/time_elapsed")
        )
        sample |= {"speed": steps / seconds, "measured_seconds": seconds}
    return sample


def _await_rows(run: Path, count: int, process: subprocess.Popen) -> list[dict[str, str]]:
    path = run / "progress.csv"
    while not path.exists() or path.read_bytes().count(b"\n") <= count:
        if process.poll() is not None:
            raise RuntimeError(f"The run ended before update {count}.")
        time.sleep(0.1)
    return list(csv.DictReader(path.read_text().splitlines()))
