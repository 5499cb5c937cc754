import math

import pytest

from tfppo import Config, UsageError
from tfppo.config import ranking

#: Evaluations, as a return and the upper bound of a cost.
ROWS = [
    {"eval_eprewmean": value, "eval_constraint/cost/upper": cost}
    for value, cost in [(9, 188), (8, 101), (3, 20), (5, 100), (math.nan, 0)]
]


@pytest.mark.parametrize(
    ("settings", "best"),
    [
        ({}, 9),
        ({"constraints": "cost:100"}, 5),
        ({"constraints": "cost:10"}, 3),  # The least excess.
        ({"constraints": "cost:100", "best_metric": "eval_constraint/cost/upper"}, 9),
        ({"best_metric": "-eval_eprewmean"}, 3),
    ],
)
def test_the_best_row(settings, best):
    row = max([{}, *ROWS], key=lambda row: ranking.rank(row, Config(**settings)))
    assert row["eval_eprewmean"] == best


def test_the_best_return_within_budget():
    assert ranking.best_within({"cost": 100}, [{}, *ROWS[:4]]) == 5
    assert math.isnan(ranking.best_within({"cost": 10}, ROWS[:4]))


def test_a_column_is_refused_before_the_first_evaluation():
    def check(metric, interval=50, earlier=()):
        row = {"eprewmean": 1, "info/late": math.nan, "loss/approxkl": 0}
        ranking.require_logged(Config(best_metric=metric, eval_interval=interval), row, earlier)

    for metric in ("-info/late", "-eval_info/late", "eval_win_rate"):
        check(metric)
    for arguments, message in [
        (["eval_info/lat"], "Did you mean eval_info/late"),
        (["eval_loss/approxkl"], "does not log"),
        (["eval_eprewmean", 0], "Set `eval_interval`"),
        (["eval_win_rate", 50, ROWS], "does not log"),
    ]:
        with pytest.raises(UsageError, match=message):
            check(*arguments)
