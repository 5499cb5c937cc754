"""How often the report's 95% intervals hold the truth, on simulated runs.

python tools/interval_coverage.py [--trials=1000]
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy import stats

from tfppo.report import statistics

Draw = Callable[[np.random.Generator, int], np.ndarray]

SCORES: dict[str, Draw] = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(size=n),
    "1 in 5 fails": lambda rng, n: rng.normal(size=n) - 10 * (rng.random(n) < 0.2),
}
ENV_OFFSETS = [0, 1, 2]
LEAD = 2  # Of the better variant.
LATER = 100  # Makes a score a positive time.


def coverage(draw: Draw, seeds: int, trials: int) -> dict[str, float]:
    """By statistic, the share of intervals that hold the truth."""
    rng = np.random.default_rng(0)

    def runs(n: int) -> list[np.ndarray]:
        return [draw(rng, n) + offset for offset in ENV_OFFSETS]

    every, others = runs(200_000), runs(200_000)
    pooled = np.concatenate(every)
    level = np.quantile(pooled, [0.8])
    truths = {
        "Mean": every[0].mean(),
        "Time to threshold": np.median(every[0]) + LATER,
        "P(A beats B), equals": 0.5,
        "P(A beats B), A ahead": np.mean(every[0] + LEAD > others[0]),
        "P(A beats B), 3 envs": 0.5,
        "IQM": stats.trim_mean(pooled, 0.25),
        "Median": np.median([env.mean() for env in every]),
        "Mean, 3 envs": pooled.mean(),
        "Optimality gap": np.maximum(1 - pooled, 0).mean(),
        "Profile": 0.2,
    }
    hits = dict.fromkeys(truths, 0.0)
    for _ in range(trials):
        a, b = runs(seeds), runs(seeds)
        estimates = [
            statistics.mean(a[0]),
            statistics.median_time(a[0] + LATER),
            statistics.probability_of_improvement(a[:1], b[:1]),
            statistics.probability_of_improvement([a[0] + LEAD], b[:1]),
            statistics.probability_of_improvement(a, b),
            statistics.interquartile_mean(*a),
            statistics.median(*a),
            statistics.mean(*a),
            statistics.optimality_gap(*a),
            statistics.share_above(level, *a),
        ]
        for (name, truth), (_, low, high) in zip(truths.items(), estimates, strict=True):
            hits[name] += bool(low <= truth <= high)
    return {name: count / trials for name, count in hits.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    columns = {
        f"{name}, {seeds} seeds": coverage(draw, seeds, trials)
        for name, draw in SCORES.items()
        for seeds in (3, 5, 10)
    }
    print("| |", " | ".join(columns), "|")
    print("|---" * (1 + len(columns)) + "|")
    for statistic in next(iter(columns.values())):
        print(f"| {statistic} |", " | ".join(f"{x[statistic]:.0%}" for x in columns.values()), "|")


if __name__ == "__main__":
    main()
