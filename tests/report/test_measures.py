"""What a report can measure: any column, the area, a threshold, and groups by settings."""

import shutil
from pathlib import Path

import pytest

from tfppo.cli.report import main
from tfppo.errors import UsageError
from tfppo.report import Options, check_report
from tfppo.report.options import USUAL_COLUMNS
from tfppo.report.runs import require_logged

RELEASED_RUN = Path(__file__).parents[1] / "release/0.1.0/feed_forward"


@pytest.fixture
def logged(write_run):
    def write(name, values, **others):
        progress = {"loss/approxkl": values, "info/Won": [""] * len(values)}
        return write_run(name, [0], progress=progress, **others)

    return write


def test_a_column_with_gaps(logged, report, write_run, capsys):
    logged("a-0", ["nan", 2, "", 6])
    logged("a-1", [0, 4, 8, 10, ""])
    write_run("b-0", [1])
    table = report("--metric=loss/approxkl")
    assert [row[:4] for row in table("summary.csv")[1:]] == [["Env-v0", "a", "2", "8"]]
    assert table("curves.csv")[0] == [
        "env",
        "variant",
        "seeds",
        "steps",
        "mean",
        "ci_low",
        "ci_high",
    ]
    assert [row[3:5] for row in table("curves.csv")[1:]] == [
        ["200", "3"],
        ["300", "6"],
        ["400", "8"],
    ]
    assert "b-0 is left out: it has logged no loss/approxkl" in capsys.readouterr().out


def test_a_clock_is_a_column_too_and_sb3_has_its_own_names(logged, compared):
    run = logged("a-0", [1, 2])
    assert compared(metric="misc/total_timesteps").scores["Env-v0", "a"] == [200]
    text = "time/total_timesteps;time/time_elapsed;rollout/ep_len_mean\r\n64;1;7,5\r\n"
    (run / "progress.csv").write_text(text, encoding="utf-16", newline="")
    assert compared(metric="eplenmean").scores["Env-v0", "a"] == [7.5]


@pytest.mark.parametrize(("axis", "area"), [("steps", (1 + 4) / 2), ("time", (3 * 1 + 5 * 4) / 8)])
def test_the_area_covers_what_all_runs_share(logged, report, capsys, axis, area):
    logged("long-0", [0, 2, 6, 1000])
    logged("short-0", [5, 5, 5])
    table = report("--metric=loss/approxkl", "--score=auc", f"--x_axis={axis}")
    assert [float(row[3]) for row in table("summary.csv")[1:]] == [area, 5]
    assert table("curves.csv")[0][3] == {"time": "seconds"}.get(axis, axis)
    assert "the area covers only what all runs share" in capsys.readouterr().out


def test_a_run_that_never_reaches_the_threshold_counts_as_the_slowest(logged, report, capsys):
    for seed, values in enumerate([[9, 0, 0], [0, 0, 5], [0, 0, 0]]):
        logged(f"a-{seed}", values)
    logged("b-0", [0, 0, 0])
    assert report("--metric=loss/approxkl", "--threshold=Env-v0=5")("thresholds.csv")[1:] == [
        ["Env-v0", "a", "3", "5", "2", "300", "0", "inf"],
        ["Env-v0", "b", "1", "5", "0", "inf", "", ""],
    ]
    assert "0 to never" in capsys.readouterr().out


def test_one_lucky_episode_reaches_no_threshold(write_run, compared):
    # After n > 20 episodes, the mean is (10 + 10 (n − 20)) / n, which is 5 at n = 38.
    write_run("a-0", [10] + [0] * 19 + [10] * 30)
    assert [row[-1].value for row in compared(threshold=5).arrivals()] == [380]


def test_lower_is_better(logged, compared):
    for env in "XY":
        logged("a-0", [10, 6], env=env)
        logged("b-0", [10, 2], env=env)
    comparison = compared(metric="loss/approxkl", lower_is_better=True, threshold=3)
    assert [contest[0] for contest in comparison.contests()] == ["b"]
    assert [iqm.value for iqm in comparison.aggregates["IQM"].values()] == [0.5, 1]
    assert [row[4] for row in comparison.arrivals()] == [0, 1, 0, 1]


def test_aggregates_on_a_given_scale(write_run, report):
    for env, score in [("X", 5), ("Y", 30), ("Z", -10)]:
        write_run("a-0", [score], env)
    rows = report("--normalize=X=0:10,Y=10:20", "--normalize=Z=-10:0")("aggregates.csv")[1:]
    values = {(row[0], row[2]): float(row[3]) for row in rows}
    expected = {("median", ""): 0.5, ("mean", ""): 2.5 / 3, ("optimality_gap", ""): 1.5 / 3}
    expected |= {("profile", "0"): 2 / 3, ("profile", "1"): 1 / 3, ("efficiency", "10"): 2 / 3}
    assert {key: values[key] for key in expected} == pytest.approx(expected)


def test_runs_are_grouped_by_their_settings(write_run, report, compared, capsys, tmp_path):
    for name, seed, lr, score in [("x", 0, "1e-3", 1), ("y", 1, "0.001", 3), ("z-7", 0, "0.5", 9)]:
        write_run(name, [score], settings={"seed": seed, "lr": lr, "gamma": 0.9, "threads": score})
    write_run("sb3-0", [4])
    assert len(report()("summary.csv")[1:]) == 4
    assert "--group_by=settings" in capsys.readouterr().out
    rows = report("--group_by=settings")("summary.csv")[1:]
    assert [row[1:4] for row in rows] == [
        ["lr=0.001", "2", "2"],
        ["lr=0.5", "1", "9"],
        ["sb3", "1", "4"],
    ]
    assert report("--group_by=gamma")("summary.csv")[1][1:3] == ["gamma=0.9", "3"]
    assert "differ in more than their seed: lr" in capsys.readouterr().out
    shutil.copytree(tmp_path / "runs/Env-v0/x", tmp_path / "runs/Env-v0/copy")
    with pytest.raises(UsageError, match="same variant and seed"):
        compared(group_by="settings")


def test_a_group_is_named_after_few_of_many_settings(write_run, compared):
    for name, value in [("x", 0.25), ("y", 0.5)]:
        write_run(name, [1], settings=dict.fromkeys(["lr", "gamma", "lam", "ent_coef"], value))
    variants = compared(group_by="settings").variants
    assert variants == ["ent_coef=0.25 and 3 more", "ent_coef=0.5 and 3 more"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--metric=loss/aproxkl", "Did you mean loss/approxkl?"),
        ("--metric=won", "Did you mean info/Won?"),
        ("--metric=xyz", "They log info/Won, loss/approxkl"),
        ("--metric=info/Won", "it has logged no info/Won"),
        ("--metric=", "needs a column"),
        ("--metric=fps --score=evaluation", "always a return"),
        ("--score=aoc", "Did you mean auc?"),
        ("--format=eps", "not one of png, pdf, svg"),
        ("--width=5", "that of a paper"),
        ("--format=pdf --width=nan", "from 2 to 20 inches"),
        ("--threshold=high", "Write --threshold=200"),
        ("--threshold=1,000", "two values"),
        ("--threshold=inf", "finite"),
        ("--threshold=Env-v1=3", "Did you mean Env-v0?"),
        ("--normalize=Env-v0=5:1", "the worse first"),
        ("--normalize=Env-v0=0:1", "there is one"),
        ("--group_by=gama", "Did you mean gamma?"),
    ],
)
def test_mistakes(logged, tmp_path, capsys, flags, message):
    run = logged("a-0", [1], settings={"gamma": 0.9})
    assert main([str(run), f"--out={tmp_path / 'out'}", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"metric": "eprewmaen"}, "eprewmean"),
        ({"metric": "approxkl"}, "loss/approxkl"),
        ({"group_by": "gama"}, "gamma"),
        ({"threshold": {"Env-v1": 1}}, "Env-v0"),
    ],
)
def test_a_misspelling_is_refused_before_training(tmp_path, options, hint):
    with pytest.raises(UsageError, match=f"Did you mean {hint}"):
        check_report(tmp_path, Options(**options), ["Env-v0"])


@pytest.mark.parametrize("metric", ["info/cost", "loss/mine", "eprewmean/a", "red/loss/approxkl"])
def test_only_a_run_can_show_that_another_metric_is_not_logged(tmp_path, metric):
    check_report(tmp_path, Options(metric=metric), ["Env-v0"])
    with pytest.raises(UsageError, match="no such column"):
        require_logged(RELEASED_RUN, metric)


def test_the_usual_columns_are_those_of_a_real_run():
    logged = (RELEASED_RUN / "progress.csv").read_text().split()[0].split(",")
    assert {*logged, "eval_eprewmean", "eval_eplenmean"} == set(USUAL_COLUMNS)
