import csv
import re

import pytest

from tests.experiments.fakes import search
from tfppo.experiments.search_report import importances, write
from tfppo.experiments.study import Trial

KWARGS = ('{"key": "hunter2"}', '{"key": "swordfish"}')
RATES = "lr=log:1e-4:1e-2"


def trial(number):
    """Its score follows from the rate alone. Trial 1 was pruned, and trial 2 diverged."""
    draws = {"lr": 10 ** (number / 6 - 4), "env_kwargs": KWARGS[number % 2]}
    if number == 1:
        return Trial(1, draws, None, {0.25: -2.0}, "pruned")
    if number == 2:
        return Trial(2, draws, None, {}, "diverged", "=<b>hunter2")
    return Trial(number, draws, number, {0.5: 0.0, 1.0: number}, "finished", seconds=2.0)


TRIALS = [trial(number) for number in range(12)]
RANKING = [(TRIALS[10], [6, 7, 8, 9, 10]), (TRIALS[0], [1, 2, 3, 4, 5]), (TRIALS[11], [50] * 4)]


@pytest.fixture(scope="module")
def plan():
    return search(f"env_kwargs={','.join(KWARGS)}", RATES, seeds=5)


def test_the_setting_that_decides_is_the_most_important(plan):
    shares = importances(plan, TRIALS)
    assert list(shares) == ["lr", "env_kwargs"]
    assert sum(shares.values()) == pytest.approx(1)
    assert importances(plan, TRIALS[:7]) == {}


def test_the_files_of_a_search(plan, tmp_path):
    text = write(plan, TRIALS, RANKING, "--lr=0.005\n", tmp_path)
    # 8 ± 2.776 × √(2.5 / 5)
    assert re.search(r"trial 10 \(best\) +10.00 +5 +8.000 +6.037 to 9.963 +6.00, 7.00", text)
    assert re.search(r"trial 11 +11.00 +5 +39.60 .* failed", text)  # That run counts as -2.
    assert "It is better." in text
    assert (tmp_path / "best.flags").read_text() == "--lr=0.005\n"
    page, table = ((tmp_path / name).read_text() for name in ("tuning.html", "trials.csv"))
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data", "data"]
    assert not re.search("hunter2|swordfish", page + table + text)
    assert list(csv.reader(table.splitlines()))[2][:7] == ["1", "pruned", "", "-2", "0.25", "0", ""]


def test_without_secrets_a_cause_is_shown_as_text(tmp_path, blank_figures):
    write(search(RATES, seeds=5), TRIALS[:7], RANKING[1:2], "", tmp_path)
    assert "=&lt;b&gt;hunter2" in (tmp_path / "tuning.html").read_text()
    assert "'=<b>hunter2" in (tmp_path / "trials.csv").read_text()
