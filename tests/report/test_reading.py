import json
import os
import shutil
from pathlib import Path

import pytest

from tfppo.errors import UsageError
from tfppo.report import Options
from tfppo.report.comparison import Comparison

SB3 = Path(__file__).with_name("sb3")
HEADER = '#{"t_start": 100.5, "env_id": "ALE/Pong-v5"}\n'
MONITOR = HEADER + "r,l,t\n-1.5,10,0.25\n1234.5,1000,12.5\n"


def read_runs(paths):
    """The scored runs, and the warnings about single runs and files."""
    comparison = Comparison(paths, Options())
    runs = [run for group in comparison.groups.values() for run in group]
    return runs, [each for each in comparison.warnings if "too few seeds" not in each]


@pytest.fixture
def read(tmp_path):
    """Reads one run from the contents of its monitor files, or of one file with the given name."""

    def read(*contents, name="0.{}.monitor.csv"):
        (tmp_path / "a-0").mkdir()
        for index, content in enumerate(contents):
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / "a-0" / name.format(index)).write_bytes(data)
        (run,), _ = read_runs([tmp_path])
        return run

    return read


def test_directories_that_sb3_wrote():
    expected = json.loads((SB3 / "expected.json").read_text())
    runs, _ = read_runs([SB3])
    assert [(run.env, run.variant) for run in runs] == [
        ("CartPole-v1", "monitor"),
        ("CartPole-v1", "vecmonitor"),
    ]
    for run in runs:
        ours = {"episodes": len(run.curve.steps), "steps": run.curve.steps[-1], "score": run.score}
        assert ours == pytest.approx(expected[run.path.name])


def test_sb3s_progress_file_alone(tmp_path):
    ignore = shutil.ignore_patterns("*monitor.csv")
    shutil.copytree(SB3 / "monitor-0", tmp_path / "CartPole-v1" / "sb3-0", ignore=ignore)
    (run,), _ = read_runs([tmp_path])
    expected = json.loads((SB3 / "expected.json").read_text())["monitor-0"]["score"]
    assert (run.env, run.score) == ("CartPole-v1", pytest.approx(expected))


def test_baselines_progress_file_alone(read):
    header = "eprewmean,misc/time_elapsed,misc/total_timesteps\n"
    run = read(header + "nan,1,100\n5,2,200\n7,3,300\n9,4,4", name="progress.csv")
    assert (list(run.curve.steps), run.score) == ([200, 300], 7)


def test_the_score_is_the_mean_of_the_last_100_episodes(write_run):
    (run,), _ = read_runs([write_run("my-ppo-12", range(150))])
    assert (run.variant, run.seed, run.score) == ("my-ppo", 12, (50 + 149) / 2)
    assert list(run.curve.values[[0, 9, 109]]) == [0, 4.5, (10 + 109) / 2]


def test_files_are_merged_by_absolute_time(read):
    run = read('#{"t_start": 100}\nr,l,t\n1,1,1\n5,4,9\n', '#{"t_start": 105}\nr,l,t\n3,2,0.5\n')
    assert list(run.curve.seconds) == [1, 5.5, 9]
    assert list(run.curve.steps) == [1, 3, 7]
    assert list(run.curve.values) == [1, 2, 3]


def test_a_second_session_that_restarted_the_clock_comes_after_the_first(read):
    run = read(HEADER + "r,l,t\n1,1,5\n1,2,10\n1,3,1\n1,4,2\n")
    assert (list(run.curve.seconds), list(run.curve.steps)) == ([5, 10, 11, 12], [1, 3, 6, 10])


def test_rows_sorted_by_another_column_go_back_in_order(read):
    assert list(read(HEADER + "r,l,t\n9,3,30\n5,2,10\n1,1,1\n").curve.steps) == [1, 3, 6]


SAME = {
    "baselines": MONITOR.replace("#", "# ").replace("\n", "\r\n"),
    "more columns": HEADER + 'r,l,t,note\n-1.5,10,0.25,True\n1234.5,1000,12.5,"a,b"\n',
    "BOM": MONITOR.encode("utf-8-sig"),
    "UTF-16 with tabs": MONITOR.replace(",", "\t").encode("utf-16"),
    "blank rows": MONITOR.replace("\n", "\n\n,,\n"),
    "no last line end": MONITOR.rstrip(),
    "semicolons": '"#{""t_start"": 100.5";" ""env_id"": ""ALE/Pong-v5""}";\n'
    "r;l;t\n-1,5;10;0,25\n;;\n1234,5;1000;12,5\n",
    "quoted commas": HEADER.rstrip()
    + ',,\n"r","l","t"\n"-1,5","10","0,25"\n"1234,5",1000,"12,5"\n',
    **{f"torn at {tail}": MONITOR + tail for tail in ["-", "7.5,2", "7.5,20,", "7.5,20,1"]},
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_of_a_file_give_the_same_result(read, form):
    run = read(SAME[form])
    assert (run.env, run.score) == ("ALE/Pong-v5", (1234.5 - 1.5) / 2)
    assert (list(run.curve.steps), list(run.curve.seconds)) == ([10, 1010], [0.25, 12.5])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('r,l,t\n"1,234",10,2\n', "line 3: '1,234' may have a thousands separator"),
        ("r,l,t\n1,5,10,2,5\n", "line 3 has more cells than the header"),
        ("r,l,t\n1,10,2\n\n#DIV/0!,10,3\n", "line 5: '#DIV/0!' is not a plain number"),
        ("r,l,t\n1,10,2\nnan,10,3\n", "line 4: an episode needs a finite return"),
        ("r,l\n1,10\n", "no header with a monitor file's columns"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, table, message):
    with pytest.raises(UsageError, match=message):
        read(HEADER + table)


def test_files_of_two_environments_are_not_one_run(read):
    with pytest.raises(UsageError, match="Keep each run apart"):
        read(MONITOR, MONITOR.replace("Pong", "Qbert"))


@pytest.mark.parametrize("content", ["", HEADER[:9], HEADER, HEADER + "r,l,t", HEADER + "r,l,t\n"])
def test_a_run_without_episodes_has_no_score_of_its_own(write_run, tmp_path, content):
    (write_run("a-0", []) / "0.0.monitor.csv").write_text(content)
    with pytest.raises(UsageError, match="a-0 is left out"):
        read_runs([tmp_path])
    write_run("a-1", [0] * 10 + [1] * 100, "ALE/Pong-v5", "Env-v0")
    runs, notes = read_runs([tmp_path])
    assert ([run.score for run in runs], runs[0].status) == ([0, 1], "unfinished")
    assert "a-0 counts as the worst" in notes[0]


def test_a_run_that_is_reached_twice_counts_once(write_run, tmp_path):
    run = write_run("a-0", [1, 2])
    (run / "loop").symlink_to(tmp_path)
    (found,), _ = read_runs([tmp_path, run, run / "0.0.monitor.csv"])
    assert len(found.curve.steps) == 2


def test_a_copy_does_not_pass_for_another_seed(write_run, tmp_path):
    write_run("a-0", [1], parent="old")
    write_run("a-0", [1], parent="new")
    with pytest.raises(UsageError, match="same variant and seed"):
        read_runs([tmp_path])


def test_single_files_and_log_folders_are_named_sensibly(tmp_path):
    for name in ["x-3.csv", "y-4/logs/monitor.csv", "y-4/eval/monitor.csv", "z/monitor.csv"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(MONITOR)
    runs, _ = read_runs(tmp_path / name for name in ["x-3.csv", "y-4", "z/monitor.csv"])
    assert [(run.variant, run.seed) for run in runs] == [("x", 3), ("y", 4), ("z", None)]


def test_an_environment_that_the_monitor_does_not_name(write_run, tmp_path):
    write_run("a-0", [1], env="ALE/Pong-v5", parent="ours")
    write_run("b-0", [1], env=None, parent="ALE_Pong-v5")
    write_run("c-0", [1], env=None, parent="other", settings={"env": "Hopper-v5"})
    write_run("d-0", [1], env=None, parent="maze")
    runs, _ = read_runs([tmp_path])
    assert [run.env for run in runs] == ["ALE/Pong-v5", "ALE/Pong-v5", "Hopper-v5", "maze"]


@pytest.mark.parametrize(
    "name",
    [
        "Copy of 0.0.monitor.csv",
        "0.0.monitor (1).csv",
        "0.0.monitor - Copy.csv",
        "0.0.monitor copy 2.csv",
        "0.0.monitor - 副本.csv",
        "Kopie von 0.0.monitor.csv",
        "old_0.0.monitor.csv",
    ],
)
def test_a_copy_of_a_monitor_file_counts_once(write_run, tmp_path, name):
    path = write_run("a-0", [1, 2])
    shutil.copy(path / "0.0.monitor.csv", path / name)
    with open(path / "0.0.monitor.csv", "a") as original:
        original.write("6,10,3\n")
    (run,), (note,) = read_runs([tmp_path])
    assert (run.score, run.curve.steps[-1]) == (3, 30)
    assert name in note


def test_environments_that_play_alike_are_no_copies(read):
    assert len(read(MONITOR, MONITOR).curve.steps) == 4


@pytest.mark.parametrize("name", ["0.0.MONITOR.CSV", "0.0.monitor.CSV", "0.0.monitor (1).csv"])
def test_a_renamed_monitor_file_is_read(read, name):
    assert read(MONITOR, name=name).score == (1234.5 - 1.5) / 2


def test_a_progress_file_in_capitals(read):
    assert read("eprewmean,time_elapsed,total_timesteps\n5,2,200\n", name="Progress.CSV").score == 5


@pytest.mark.parametrize("content", ["", "\n", HEADER + "r,l,t\n"])
def test_an_emptied_monitor_file_is_named(write_run, tmp_path, content):
    (write_run("a-0", [1] * 10, "ALE/Pong-v5") / "0.1.monitor.csv").write_text(content)
    _, (note,) = read_runs([tmp_path])
    assert "0.1.monitor.csv holds no episodes" in note


@pytest.mark.parametrize(
    "table",
    [
        'r,l,t,"a,b"\n1,10,1,7\n3,10,2,8\n',
        '"a,b",r,l,t\n7,1,10,1\n8,3,10,2',
        "r;l;t;a,b\n1;10;1;7\n3;10;2;8\n",
    ],
)
def test_an_info_key_with_a_comma(read, table):
    run = read(HEADER + table)
    assert (run.score, list(run.curve.steps)) == (2, [10, 20])


@pytest.mark.parametrize("foreign", ["", "--future=3  # New.\n--network=mlp\n"])
def test_comments_and_unknown_settings_in_config_flags(write_run, tmp_path, foreign):
    path = write_run("a-0", [1], env=None, parent="e")
    (path / "config.flags").write_text(f"# Mine\n--env=Hopper-v5  # Hard.\n--noxla\n{foreign}")
    (run,), _ = read_runs([tmp_path])
    unknown = {"future": "3", "network": "mlp"} if foreign else {}
    assert run.settings == {"env": "Hopper-v5", "xla": "false"} | unknown


def test_a_setting_that_tfppo_left_out_has_its_default(write_run):
    (run,), _ = read_runs([write_run("a-0", [1], settings={"preset": "default", "lr": 1})])
    assert (run.settings["gamma"], run.settings["target_kl"]) == ("0.99", "")


@pytest.mark.parametrize(
    ("columns", "rows", "limit"),
    [(10_000, "", "10,000 columns"), (9_000, "\n" * 20_000, "cells"), (0, "1e200,1,1\n", "1e")],
    ids=["columns", "cells", "number"],
)
def test_a_table_beyond_the_limits_is_refused(read, columns, rows, limit):
    with pytest.raises(UsageError, match=f"limit of .*{limit}"):
        read(f"{HEADER}r,l,t{',x' * columns}\n{rows}")


def test_a_deeply_nested_first_line_names_no_environment(read):
    run = read("#" + "[" * 100_000 + "\nr,l,t\n1,1,1\n")
    assert run.env == run.path.parent.name


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(write_run, tmp_path):
    os.mkfifo(write_run("a-0", [1]) / "0.1.monitor.csv")
    with pytest.raises(UsageError, match="pipe"):
        read_runs([tmp_path])
