"""Runs that went wrong never flatter a variant, and self-play is judged by a fixed opponent."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from tfppo.errors import Error, UsageError
from tfppo.report import Options, write_report
from tfppo.report.comparison import Comparison

DONE, UNDER_WAY = {"finished": True}, {"finished": False}


def learns(score):
    """The episodes of a run that starts at 0."""
    return [0] * 10 + [score] * 100


def scores(comparison):
    return {variant: own.tolist() for (_, variant), own in comparison.scores.items()}


def test_a_run_that_stopped_at_its_peak_counts_as_the_worst(write_run, compared, report, capsys):
    for seed in range(5):
        write_run(f"steady-{seed}", learns(50 + seed), metadata=DONE)
        write_run(f"wild-{seed}", learns(90), metadata=UNDER_WAY if seed else DONE)
    comparison = compared()
    assert scores(comparison) == {"steady": [50, 51, 52, 53, 54], "wild": [90, 0, 0, 0, 0]}
    ((leader, _, _, chance, verdict),) = comparison.contests()
    assert (leader, chance.value) == ("steady", pytest.approx(0.8))
    assert "wild's unfinished runs" in verdict
    assert report()("summary.csv")[2][1:4] == ["wild", "5", "18"]
    assert "90.00, 0.00 (unfinished), " in capsys.readouterr().out


def test_a_run_that_died_before_it_logged_anything_counts_too(write_run, compared):
    write_run("a-0", learns(8), metadata=DONE)
    dead = write_run("a-1", [], settings={"env": "Env-v0"}, metadata=UNDER_WAY)
    (dead / "0.0.monitor.csv").unlink()
    comparison = compared(threshold=-1)
    assert scores(comparison) == {"a": [8, 0]}
    assert comparison.mean_curve("Env-v0", "a", "steps").value[-1] == 4
    assert [row[4] for row in comparison.arrivals()] == [1]


def test_the_curve_of_an_unfinished_run_falls_to_the_worst(write_run, compared):
    write_run("a-0", [0], progress={"m": [0, 2, 4]}, metadata=DONE)
    write_run("a-1", [0], progress={"m": [0, 8]}, metadata=UNDER_WAY)
    band = compared(metric="m").mean_curve("Env-v0", "a", "steps")
    assert band.x.tolist() == [100, 200, 201, 300]
    assert band.value == pytest.approx([0, 5, 1.01, 2])


def test_the_runs_that_a_grid_saw_fail(write_run, tmp_path, blank_figures):
    good, bad = write_run("a-0", learns(9)), write_run("a-1", learns(99))
    failed = {bad: "NaN with the token abc123", bad.with_name("a-2"): "It never began."}
    text = write_report([good, *failed], tmp_path, failed=failed)
    assert "9.000, 0.000 (failed), 0.000 (failed)" in text
    assert "abc123" in text
    assert "abc123" not in (tmp_path / "report.html").read_text()


def test_a_metric_that_ends_in_nan_has_diverged(write_run, compared):
    write_run("a-0", [0], progress={"cost": [9, 5, 4]})
    write_run("a-1", [0], progress={"cost": [7, 1, "nan"]})
    write_run("a-2", [0], progress={"cost": [8, "nan", 3]})
    assert scores(compared(metric="cost", lower_is_better=True)) == {"a": [4, 8, 3]}


def test_another_trainers_run_is_unfinished_if_far_shorter_than_its_seeds(write_run, compared):
    write_run("sb3-0", learns(5) * 3)
    write_run("sb3-1", learns(9))
    write_run("ours-0", learns(5) * 3, metadata=DONE)
    write_run("ours-1", learns(9), metadata=DONE)  # It reached its target.
    assert scores(compared()) == {"ours": [5, 9], "sb3": [5, 0]}


def test_an_unfinished_run_does_not_shorten_the_area(write_run, compared):
    write_run("a-0", [0], progress={"m": [0, 0, 8]}, metadata=DONE)
    write_run("b-0", [0], progress={"m": [0, 6]}, metadata=UNDER_WAY)
    assert scores(compared(metric="m", score="auc")) == {"a": [2], "b": [0]}


def test_runs_that_are_all_under_way_are_scored_at_one_step(write_run, compared):
    for seed in range(5):
        write_run(f"a-{seed}", [0], progress={"m": [1, 2, 9]}, metadata=UNDER_WAY)
        write_run(f"b-{seed}", [0], progress={"m": [1, 3]}, metadata=UNDER_WAY)
    comparison = compared(metric="m")
    assert scores(comparison) == {"a": [2] * 5, "b": [3] * 5}
    assert [contest[-1] for contest in comparison.contests()] == ["too early to tell"]


def test_a_missing_or_stale_evaluation_is_the_worst(write_run, compared):
    write_run("a-0", learns(1), evaluation={"mean_return": 42.5})
    write_run("a-1", learns(2))
    write_run("a-2", learns(2), evaluation={"mean_return": 99}, command=UNDER_WAY)
    write_run("never_evaluated-0", learns(3))
    comparison = compared(score="evaluation")
    assert scores(comparison) == {"a": [42.5, 0, 0]}
    assert "never_evaluated-0 is left out" in "".join(comparison.warnings)


ZERO_SUM = {"eprewmean": [0, 0], "eprewmean/x": [0.2, 0.5], "eprewmean/o": [-0.2, -0.5]}


@pytest.mark.parametrize("metric", [None, "eprewmean"])
def test_self_play_is_scored_by_its_evaluations(write_run, compared, metric):
    write_run("a-0", [0] * 9, progress=ZERO_SUM | {"eval_eprewmean": [0.1, 0.3]})
    write_run("b-0", [0] * 9, progress=ZERO_SUM | {"eval_eprewmean": [0.1, 0.9]})
    assert scores(compared(metric=metric)) == {"a": [0.3], "b": [0.9]}


def test_play_against_a_pool_is_scored_by_the_final_evaluation(write_run, compared):
    write_run("a-0", [0.1], settings={"opponent": "pool"}, evaluation={"mean_return": 0.3})
    write_run("b-0", [-0.1], evaluation={"mean_return": 0.8, "win_rate": 0.9})
    assert scores(compared()) == {"a": [0.3], "b": [0.8]}


@pytest.mark.parametrize("metric", [None, "eval_eprewmean"])
def test_self_play_that_never_met_a_fixed_opponent_is_refused(write_run, compared, metric):
    write_run("a-0", [0], progress=ZERO_SUM | {"eval_eprewmean": [0, 0]})
    with pytest.raises(UsageError, match="self-play"):
        compared(metric=metric)
    assert scores(compared(metric="eprewmean/x")) == {"a": [0.5]}


def test_a_task_that_nobody_solved_is_no_self_play(write_run, compared):
    write_run("a-0", [0], progress={"eprewmean/x": [0], "eprewmean/o": [0]})
    assert scores(compared()) == {"a": [0]}


@pytest.mark.parametrize(("owner", "call"), [(Path, "open"), (Path, "stat"), (os, "listdir")])
def test_no_read_error_changes_a_result(write_run, tmp_path, monkeypatch, owner, call):
    for name in ("a-0", "a-1"):
        about = {"metadata": DONE, "evaluation": {"mean_return": 5}, "progress": {"m": [1]}}
        write_run(name, [1], settings={"lr": 1}, **about)
    real, calls, refused = getattr(owner, call), [], 0

    def flaky(path, *arguments, **keywords):
        calls.append(path)
        if len(calls) == turn:
            raise OSError(errno.EIO, "Input/output error", str(path))
        return real(path, *arguments, **keywords)

    monkeypatch.setattr(owner, call, flaky)
    for turn in range(1, 1000):
        calls.clear()
        try:
            assert scores(Comparison([tmp_path], Options(score="evaluation"))) == {"a": [5, 5]}
        except Error as error:
            refused += "Input/output error" in str(error) or pytest.fail(str(error))
        if len(calls) < turn:
            break
    assert refused >= 4


def test_no_file_of_a_report_holds_a_secret(write_run, report, tmp_path):
    for name, key in [("x", "hunter2"), ("y", "swordfish")]:
        kwargs = json.dumps({"db": {"pass": key}, "size": 3})
        write_run(name, [1], settings={"env_kwargs": kwargs, "load_path": f"https://{key}@host"})
    rows = report("--group_by=env_kwargs")("summary.csv")[1:]
    hidden = 'env_kwargs={"db": {"pass": "<left out>"}, "size": 3}'
    assert [row[1] for row in rows] == [f"{hidden} #1", f"{hidden} #2"]
    shutil.rmtree(tmp_path / "runs")
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"hunter2" not in written
    assert b"swordfish" not in written


def test_runs_are_ranked_by_their_own_best_metric(write_run, compared):
    for name, value in (("a-0", 1), ("b-0", 2)):
        write_run(
            name, [value], settings={"best_metric": "-late"}, progress={"late": [9, 4 * value]}
        )
    comparison = compared()
    assert [*map(list, comparison.scores.values())] == [[4], [8]]
    assert comparison.options.lower_is_better
    assert [*map(list, compared(score="auc", metric="late").scores.values())] == [[6.5], [8.5]]
    write_run("c-0", [3])
    assert "returns rank them" in compared().warnings[0]


def test_a_run_that_is_never_within_budget_gains_nothing(write_run, compared):
    for name, values in (("a-0", [1, 5]), ("a-1", ["nan", "nan"]), ("b-0", ["nan", 3])):
        write_run(name, [99], progress={"eval_best_within_budget": values})
    assert [*map(list, compared().scores.values())] == [[5, 2], [3]]
