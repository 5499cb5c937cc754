import math

import numpy as np
import pytest
from scipy import stats

from tfppo.compare import statistics


def arrays(*rows):
    return [np.array(row, dtype=float) for row in rows]


def test_the_interval_of_a_mean_is_a_quantile_of_the_exact_bootstrap():
    # Resampled, five 0s and five 1s have the mean Binomial(10, 1/2) / 10. The cut lies at
    # Φ(−√(10/9) × 2.262) = 0.0086, between P(X ≤ 0) = 1/1024 and P(X ≤ 1) = 11/1024.
    # A plain percentile interval would cut at 0.025, and give 0.2 to 0.8.
    assert statistics.mean(np.repeat([0.0, 1.0], 5)) == pytest.approx((0.5, 0.1, 0.9))


@pytest.mark.parametrize(("seeds", "t"), [([5], 2.7764), ([5, 5], 2.3060), ([5, 7], 2.2281)])
def test_expanded_confidence_against_a_table_of_t(seeds, t):
    miss = math.erfc(t * math.sqrt(5 / 4) / math.sqrt(2))
    assert 1 - statistics.expanded_confidence(seeds) == pytest.approx(miss, rel=1e-3)


def test_one_seed_has_no_interval_and_equal_seeds_have_no_width():
    np.testing.assert_equal(tuple(statistics.mean(np.array([3.0]))), (3, np.nan, np.nan))
    assert statistics.mean(np.full(5, 500.0)) == (500, 500, 500)


def test_a_band_is_the_interval_at_each_point():
    seeds = np.repeat([0.0, 1.0], 50)
    low, high = statistics.mean_band(np.stack([seeds, 10 + 2 * seeds]))
    half_width = 1.984 * math.sqrt(0.25 / 99)
    assert low == pytest.approx([0.5 - half_width, 11 - 2 * half_width], abs=0.025)
    assert high == pytest.approx([0.5 + half_width, 11 + 2 * half_width], abs=0.025)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (([1, 2, 3, 100], [-50, 4, 5, 9]), (2 + 3 + 4 + 5) / 4),
        (([1, 2, 4], [8, 16, 32]), (2 / 2 + 4 + 8 + 16 / 2) / 3),  # Half of the 2nd and 5th.
        (([0, 0], [1] * 20), 0.5),  # More seeds give an environment no more weight.
    ],
)
def test_interquartile_mean(scores, expected):
    assert statistics.interquartile_mean(arrays(*scores)).value == pytest.approx(expected)


def test_seeds_are_resampled_within_their_environment():
    estimate = statistics.interquartile_mean(arrays([0] * 5, [1] * 5))
    assert estimate == pytest.approx((0.5, 0.5, 0.5))


def test_probability_of_improvement():
    # First environment: 1 beats none, 2 ties one, 5 beats both, so 2.5 of 6. Second: 4 of 4.
    a, b = arrays([1, 2, 5], [7, 8]), arrays([2, 3], [0, 1])
    expected = (2.5 / 6 + 1) / 2
    assert statistics.probability_of_improvement(a, b).value == pytest.approx(expected)


def test_the_aggregates_agree_with_scipy():
    a, b = np.random.default_rng(0).integers(9, size=(2, 12)).astype(float)
    chance = statistics.probability_of_improvement([a], [b]).value
    assert chance == pytest.approx(stats.mannwhitneyu(a, b).statistic / 144)
    iqm = statistics.interquartile_mean([a, b]).value
    assert iqm == pytest.approx(stats.trim_mean([*a, *b], 0.25))


def test_five_normal_seeds_cover_the_truth_about_nine_times_in_ten():
    low, high = statistics.mean_band(np.random.default_rng(0).normal(size=(1000, 5)))
    assert 0.88 < np.mean((low <= 0) & (high >= 0)) < 0.95
