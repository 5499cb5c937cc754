"""The statistics against rliable's on the same scores, as rliable/record.py recorded them."""

import json
from pathlib import Path

import numpy as np
import pytest

from tfppo.compare import statistics

RLIABLE = json.loads((Path(__file__).parent / "rliable/expected.json").read_text())
A, B, CURVES = (
    list(np.transpose(RLIABLE[name], axes))
    for name, axes in [("a", None), ("b", None), ("curves", (1, 2, 0))]
)
AGGREGATES = [
    statistics.interquartile_mean,
    statistics.median_of_means,
    statistics.mean_of_means,
    statistics.optimality_gap,
]
#: Each gives a value, a low and a high bound, and comes with the noise of resampling in a bound.
OURS = {
    "aggregates": (lambda: np.transpose([each(A) for each in AGGREGATES]), 0.005),
    "improvement": (lambda: statistics.probability_of_improvement(A, B), 0.015),
    "profile": (lambda: statistics.performance_profile(A, np.array(RLIABLE["levels"])), 0.026),
    "efficiency": (lambda: statistics.interquartile_band(CURVES), 0.01),
}


@pytest.mark.parametrize("name", OURS)
def test_values_are_rliables_and_so_are_plain_intervals(name, monkeypatch):
    compute, noise = OURS[name]
    expected = [np.squeeze(each) for each in RLIABLE[name]]
    value, low, high = compute()
    np.testing.assert_allclose(value, expected[0], atol=1e-12)
    monkeypatch.setattr(statistics, "expanded_confidence", lambda seeds: 0.95)
    _, plain_low, plain_high = compute()
    np.testing.assert_allclose([plain_low, plain_high], expected[1:], atol=noise)
    assert np.all((low <= plain_low) & (plain_high <= high))


def test_the_iqm_differs_a_little_where_the_runs_do_not_divide_by_four():
    # Of 25 runs, rliable drops 6 at each end. We drop 6¼.
    middle = np.sort(np.ravel([env[:5] for env in A]))[6:19]
    assert RLIABLE["iqm_of_25_runs"] == pytest.approx(middle.mean())
    ours = statistics.interquartile_mean([env[:5] for env in A]).value
    assert ours == pytest.approx(np.average(middle, weights=[0.75, *[1] * 11, 0.75]))
