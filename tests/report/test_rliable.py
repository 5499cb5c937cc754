"""The statistics against rliable's on the same scores, as rliable/record.py recorded them."""

import json
from pathlib import Path

import numpy as np
import pytest

from tfppo.report import statistics

RLIABLE = json.loads((Path(__file__).parent / "rliable/expected.json").read_text())
A, B, CURVES = (
    list(np.transpose(RLIABLE[name], axes))
    for name, axes in [("a", None), ("b", None), ("curves", (1, 2, 0))]
)
AGGREGATES = [
    statistics.interquartile_mean,
    statistics.median,
    statistics.mean,
    statistics.optimality_gap,
]
OURS = {
    "aggregates": lambda: np.transpose([each(*A) for each in AGGREGATES]),
    "improvement": lambda: statistics.probability_of_improvement(A, B),
    "profile": lambda: statistics.share_above(np.array(RLIABLE["levels"]), *A),
    "efficiency": lambda: statistics.interquartile_mean(*CURVES),
}


@pytest.mark.parametrize("name", OURS)
def test_values_are_rliables_and_intervals_are_no_narrower(name):
    expected, their_low, their_high = (np.squeeze(each) for each in RLIABLE[name])
    value, low, high = OURS[name]()
    np.testing.assert_allclose(value, expected, atol=1e-12)
    assert np.all(high - low >= their_high - their_low)


def test_the_iqm_differs_a_little_where_the_runs_do_not_divide_by_four():
    # Of 25 runs, rliable drops 6 at each end. We drop 6¼.
    middle = np.sort(np.ravel([env[:5] for env in A]))[6:19]
    assert RLIABLE["iqm_of_25_runs"] == pytest.approx(middle.mean())
    ours = statistics.interquartile_mean(*[env[:5] for env in A]).value
    assert ours == pytest.approx(np.average(middle, weights=[0.75, *[1] * 11, 0.75]))
