import math

import numpy as np
import pytest
from scipy import stats

from tfppo.report import statistics
from tools import interval_coverage


def arrays(*rows):
    return [np.array(row, dtype=float) for row in rows]


def test_the_interval_of_a_mean_is_students():
    half_width = 2.7764 * math.sqrt(2.5 / 5)
    expected = (3, 3 - half_width, 3 + half_width)
    assert statistics.mean(np.arange(1.0, 6)) == pytest.approx(expected, abs=1e-4)


def test_the_mean_over_environments_has_welchs_interval():
    a, b = arrays([1, 2, 6], [0, 10, 11, 30, 4])
    interval = stats.ttest_ind(a, -b, equal_var=False).confidence_interval()
    assert statistics.mean(a, b)[1:] == pytest.approx(np.divide(interval, 2))


def test_one_seed_has_no_interval_and_equal_seeds_have_no_width():
    np.testing.assert_equal(tuple(statistics.mean(np.array([3.0]))), (3, np.nan, np.nan))
    assert statistics.mean(np.full(5, 500.0)) == (500, 500, 500)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (([1, 2, 3, 100], [-50, 4, 5, 9]), (2 + 3 + 4 + 5) / 4),
        (([1, 2, 4], [8, 16, 32]), (2 / 2 + 4 + 8 + 16 / 2) / 3),  # Half of the 2nd and 5th.
        (([0, 0], [1] * 20), 0.5),  # More seeds give an environment no more weight.
    ],
)
def test_interquartile_mean(scores, expected):
    assert statistics.interquartile_mean(*arrays(*scores)).value == pytest.approx(expected)


def test_seeds_are_resampled_within_their_environment():
    estimate = statistics.interquartile_mean(*arrays([0] * 5, [1] * 5))
    assert estimate == pytest.approx((0.5, 0.5, 0.5))


def test_a_profile_has_the_exact_binomial_interval():
    levels = np.array([-1, 2.5, 9])
    _, low, high = statistics.share_above(levels, *arrays(range(5), range(5, 10)))
    expected = [stats.binomtest(above, 10).proportion_ci() for above in (10, 7, 0)]
    np.testing.assert_allclose(np.transpose([low, high]), expected, atol=1e-9)


def test_the_median_of_ten_times_lies_between_the_second_and_the_ninth():
    assert statistics.median_time(np.array([*range(1, 10), math.inf])) == (5.5, 2, 9)


def test_probability_of_improvement():
    # First environment: 1 beats none, 2 ties one, 5 beats both, so 2.5 of 6. Second: 4 of 4.
    a, b = arrays([1, 2, 5], [7, 8]), arrays([2, 3], [0, 1])
    expected = (2.5 / 6 + 1) / 2
    assert statistics.probability_of_improvement(a, b).value == pytest.approx(expected)


def test_five_wins_out_of_five_are_no_certainty():
    value, low, high = statistics.probability_of_improvement(*zip(arrays(range(5, 10), range(5))))
    assert (value, high) == (1, 1)
    assert 0.5 < low < 0.7


def test_every_interval_covers_with_five_normal_seeds():
    shares = interval_coverage.coverage(interval_coverage.SCORES["normal"], seeds=5, trials=200)
    assert min(shares.values()) >= 0.9, shares  # 0.95, less three standard errors of 200 trials.
