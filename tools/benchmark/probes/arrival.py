"""The seconds from a trainer's launch until its last 20 episodes have a mean `score`."""

import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

_EPISODES = 20


def ours(
    log_path: Path, env: str, score: float, steps: float, seed: int, release: str | None = None
) -> dict[str, float]:
    """As on a machine that has never run tfppo."""
    flags = [f"--env={env}", f"--num_timesteps={steps}", f"--seed={seed}", f"--log_path={log_path}"]
    os.environ.update(PYTHONPATH=release or os.getcwd(), XDG_CACHE_HOME=f"{log_path}-cache")
    os.chdir(release or ".")
    return _watch(["tfppo.cli.train", *flags], log_path, score)


def zoo(
    log_path: Path, env: str, score: float, steps: float, seed: int, library: str
) -> dict[str, float]:
    arguments = map(str, [library, env, int(steps), seed, log_path])
    return _watch(["tools.benchmark.zoo", *arguments], log_path, score)


def _watch(command: list[str], log_path: Path, score: float) -> dict[str, float]:
    """Infinity for a run that ends below the score. The trainer ends with the probe's group."""
    start, process = time.monotonic(), subprocess.Popen([sys.executable, "-m", *command])
    while process.poll() is None:
        time.sleep(0.5)
        tails = (
            x.read_text().split("\n")[2:-1][-_EPISODES:] for x in log_path.glob("*monitor.csv")
        )
        latest = sorted((float(x[2]), float(x[0])) for tail in tails for x in map(_cells, tail))
        returns = [each for _, each in latest[-_EPISODES:]]
        if len(returns) == _EPISODES and statistics.fmean(returns) >= score:
            return {"seconds": time.monotonic() - start}
    if process.returncode:
        raise RuntimeError("The trainer has failed.")
    return {"seconds": math.inf}


def _cells(line: str) -> list[str]:
    return line.split(",")
