"""Records what rliable computes from some scores, as expected.json: python record.py

It needs `pip install rliable 'arch<8' 'pandas<3'`, which tfppo's tests do not.
"""

import importlib.metadata
import json
from pathlib import Path

import numpy as np
from rliable import library, metrics

RESAMPLES = 10_000
LEVELS = [0.0, 0.25, 0.5, 0.75, 1.0, 1.25]


def estimates(scores, statistic, resamples=RESAMPLES):
    """The value and the plain 95% percentile interval, each with the statistic's shape."""
    values, bounds = library.get_interval_estimates({"": scores}, statistic, reps=resamples)
    return [np.asarray(each).tolist() for each in (values[""], *bounds[""])]


def aggregates(scores):
    names = "iqm", "median", "mean", "optimality_gap"
    return np.array([getattr(metrics, f"aggregate_{name}")(scores) for name in names])


def iqm_curve(curves):
    return np.array([metrics.aggregate_iqm(frame) for frame in np.moveaxis(curves, -1, 0)])


def main():
    np.random.seed(0)
    rng = np.random.default_rng(0)
    # [seeds, environments], rounded so that there are ties.
    a, b = (rng.normal([0.3, 0.5, 0.7, 0.8, 1.0], 0.25, (2, 8, 5)) - [[[0]], [[0.1]]]).round(2)
    curves = (a[..., None] * [0.2, 0.6, 1] + rng.normal(0, 0.05, (8, 5, 3))).round(2)
    profile, bounds = library.create_performance_profile({"": a}, LEVELS, reps=2000)
    recorded = {
        "rliable": importlib.metadata.version("rliable"),
        "a": a.tolist(),
        "b": b.tolist(),
        "curves": curves.tolist(),
        "levels": LEVELS,
        "aggregates": estimates(a, aggregates),
        "improvement": estimates((a, b), metrics.probability_of_improvement, 2000),
        "profile": [profile[""].tolist(), *bounds[""].tolist()],
        "efficiency": estimates(curves, iqm_curve, 2000),
        "iqm_of_25_runs": float(metrics.aggregate_iqm(a[:5])),
    }
    Path(__file__).with_name("expected.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    main()
