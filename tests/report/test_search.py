import csv
import dataclasses
import re

import pytest

from tfppo.report import write_search_report
from tfppo.report.search import Dimension, Finalist, SearchResults, Trial
from tfppo.report.search_report import importances

KWARGS = ('{"key": "hunter2"}', '{"key": "swordfish"}')


def trial(number):
    """Its score follows from the rate alone. Trial 1 was pruned, and trial 2 diverged."""
    draws = {"lr": 10 ** (number / 6 - 4), "env_kwargs": KWARGS[number % 2]}
    settings = {name: str(value) for name, value in draws.items()}
    if number == 1:
        return Trial(1, "pruned", None, draws, settings, {0.25: -2.0}, 1000)
    if number == 2:
        return Trial(2, "diverged", None, draws, settings, {}, 1000, cause="=<b>hunter2, abc123")
    return Trial(number, "finished", number, draws, settings, {0.5: 0.0, 1.0: number}, 1000, 2.0)


TRIALS = [trial(number) for number in range(12)]
RESULTS = SearchResults(
    "Env-v0",
    "default",
    {
        "env_kwargs": Dimension(",".join(KWARGS), KWARGS),
        "lr": Dimension("log:0.0001:0.01", low=1e-4, high=1e-2, log=True),
    },
    TRIALS,
    [
        Finalist(TRIALS[0], [1, 2, 3, 4, 5]),
        Finalist(TRIALS[11], [50, 50, 50, 50], failures=1),
        Finalist(TRIALS[10], [6, 7, 8, 9, 10]),
    ],
    env_kwargs={"token": ["abc123"]},
)


def test_a_finalist_with_a_failed_run_loses_and_its_mean_counts_that_run():
    assert [each.trial.number for each in RESULTS.ranking] == [10, 0, 11]
    assert RESULTS.scores(RESULTS.finalists[1]) == [50, 50, 50, 50, -2]
    assert dataclasses.replace(RESULTS, lower_is_better=True).best.trial.name == "preset"


def test_the_setting_that_decides_is_the_most_important():
    shares = importances(RESULTS)
    assert list(shares) == ["lr", "env_kwargs"]
    assert sum(shares.values()) == pytest.approx(1)
    assert importances(dataclasses.replace(RESULTS, trials=TRIALS[:7])) == {}


def test_the_files_of_a_search(tmp_path):
    text = write_search_report(RESULTS, tmp_path, "--lr=0.005\n")
    # 8 ± 2.776 × √(2.5 / 5)
    assert re.search(r"trial 10 \(best\) +10.00 +5 +8.000 +6.037 to 9.963 +6.00, 7.00", text)
    assert "It is better." in text
    assert (tmp_path / "best.flags").read_text() == "--lr=0.005\n"
    page, table = ((tmp_path / name).read_text() for name in ("tuning.html", "trials.csv"))
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data", "data"]
    assert "<b>" not in page
    assert not re.search("hunter2|swordfish|abc123", page + table + text)
    rows = list(csv.reader(table.splitlines()))
    assert rows[2][:7] == ["1", "pruned", "", "-2", "0.25", "0", ""]
    assert rows[3][6] == "'=<b><left out>, <left out>"
