"""The time and peak memory of tfppo-report on many long simulated runs.

python tools/report_scale.py [--seeds=5] [--episodes=100000] [--keep=DIR]
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ENVS = [f"Simulated{index}-v0" for index in range(5)]
VARIANTS = {"a": 1.0, "b": 1.05, "c": 1.3, "d": 0.7}  # The level that each one reaches.


def write_run(run: Path, env: str, level: float, episodes: int, rng: np.random.Generator) -> None:
    learnt = 1 - np.exp(-np.linspace(0, rng.uniform(3, 6), episodes))
    returns = 1000 * rng.normal(level, 0.1) * learnt + rng.normal(0, 100, episodes)
    lengths = rng.integers(50, 500, episodes)
    seconds = lengths.cumsum() / rng.uniform(9000, 11000)
    rows = zip(returns.tolist(), lengths.tolist(), seconds.tolist(), strict=True)
    run.mkdir(parents=True, exist_ok=True)
    with open(run / "0.0.monitor.csv", "w") as file:
        file.write(f"#{json.dumps({'t_start': 0.0, 'env_id': env})}\nr,l,t\n")
        file.writelines(f"{r:.6f},{length},{t:.6f}\n" for r, length, t in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="Write the runs and the report here.")
    options = parser.parse_args()
    if sys.platform == "win32":
        parser.error("Peak memory is measured with the resource module, which Windows lacks.")
    import resource

    if options.keep and options.keep.exists():
        parser.error(f"--keep={options.keep} exists already. Name a new directory.")
    rng = np.random.default_rng(0)
    runs = list(itertools.product(ENVS, VARIANTS, range(options.seeds)))
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        for env, name, seed in runs:
            write_run(root / env / f"{name}-{seed}", env, VARIANTS[name], options.episodes, rng)
        start = time.perf_counter()
        command = [sys.executable, "-m", "tfppo.cli.report", str(root), f"--out={root}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit
    print(
        f"{len(runs)} runs of {options.episodes:,} episodes: {seconds:.1f} s, {peak / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    main()
