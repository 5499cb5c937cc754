"""tfppo, through its training command, which is what starts data-parallel workers."""

import csv
import subprocess
import sys
from pathlib import Path
from typing import Any


def speed(log_path: Path, env: str, settings: dict[str, Any], warmup: int) -> dict[str, float]:
    """Steps per second over all workers after `warmup` updates, by the run's own log."""
    settings = settings | {"env": env, "log_path": log_path, "seed": 0, "progress": False}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    subprocess.run([sys.executable, "-m", "tfppo.cli.train", *flags], check=True)
    with (log_path / "progress.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    steps, seconds = (
        float(rows[-1][column]) - float(rows[warmup - 1][column])
        for column in ("misc/total_timesteps", "misc/time_elapsed")
    )
    return {"speed": steps / seconds, "measured_seconds": seconds}
