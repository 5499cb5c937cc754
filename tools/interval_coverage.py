"""How often the report's 95% intervals hold the truth, on simulated runs.

python tools/interval_coverage.py [--trials=1000]
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy import stats

from tfppo.compare import statistics

Draw = Callable[[np.random.Generator, int], np.ndarray]

SCORES: dict[str, Draw] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "1 run in 5 fails": lambda rng, n: rng.normal(size=n) - 10 * (rng.random(n) < 0.2),
}
ENV_OFFSETS = [0, 1, 2]
COLUMNS = ["Mean", "IQM, 3 envs", "P(A beats B), 1 env", "P(A beats B), 3 envs"]


def coverage(draw: Draw, seeds: int, trials: int) -> np.ndarray:
    """Per column, the share of intervals that hold the truth. A and B are alike, so P is 0.5."""
    rng = np.random.default_rng(0)

    def runs(n: int) -> list[np.ndarray]:
        return [draw(rng, n) + offset for offset in ENV_OFFSETS]

    population = runs(1_000_000)
    truths = [population[0].mean(), stats.trim_mean(np.concatenate(population), 0.25), 0.5, 0.5]
    hits = np.zeros(len(truths))
    for _ in range(trials):
        a, b = runs(seeds), runs(seeds)
        estimates = [
            statistics.mean(a[0]),
            statistics.interquartile_mean(a),
            statistics.probability_of_improvement(a[:1], b[:1]),
            statistics.probability_of_improvement(a, b),
        ]
        hits += [e.low <= truth <= e.high for e, truth in zip(estimates, truths, strict=True)]
    return hits / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Scores | Seeds |", " | ".join(COLUMNS), "|")
    print("|---" * (2 + len(COLUMNS)) + "|")
    for name, draw in SCORES.items():
        for seeds in (3, 5, 10):
            shares = " | ".join(f"{share:.0%}" for share in coverage(draw, seeds, trials))
            print(f"| {name} | {seeds} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
