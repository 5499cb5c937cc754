import functools
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tfppo.cli import compare
from tfppo.compare import Grid, run_grid, scheduler
from tfppo.compare.job import fraction_done
from tfppo.errors import UsageError

FAKE = (sys.executable, "-S", str(Path(__file__).with_name("fake_trainer.py")))
FakeGrid = functools.partial(Grid, trainer=FAKE, evaluator=FAKE)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(scheduler, "_POLL_SECONDS", 0.005)


@pytest.fixture
def grid(tmp_path):
    return functools.partial(FakeGrid, tmp_path, envs=["E"], variants={"a": []}, seeds=[0])


@pytest.fixture
def main(monkeypatch, tmp_path):
    monkeypatch.setattr(compare, "Grid", FakeGrid)
    return lambda *arguments: compare.main([f"--out={tmp_path}", *arguments])


def calls(run):
    return [json.loads(line) for line in (run / "calls").read_text().splitlines()]


def test_the_command_runs_the_grid_and_reports(main, tmp_path):
    grid = ["--envs=ALE/Pong-v5,E", "--seeds=2", "--first_seed=10"]
    assert main(*grid, "--variant=a:", "--variant=b:--score='200'", "--", "--score=100") == 0
    assert (tmp_path / "ALE_Pong-v5" / "b-11").is_dir()
    assert (tmp_path / "summary.csv").read_text().splitlines() == [
        "env,variant,seeds,mean,ci_low,ci_high",
        "ALE/Pong-v5,a,2,110.5,110,111",
        "ALE/Pong-v5,b,2,210.5,210,211",
        "E,a,2,110.5,110,111",
        "E,b,2,210.5,210,211",
    ]


def test_a_failure_is_named_and_stops_no_other_run(main, tmp_path, capsys):
    variants = ["--variant=bad:--crash", "--variant=good:"]
    assert main("--envs=E", "--seeds=1", "--jobs=1", *variants) == 1
    errors = capsys.readouterr().err
    assert "E bad-0 failed: Exit status 1. RuntimeError: out of luck" in errors
    assert "1 of 2 runs failed" in errors
    assert "bad-0 failed" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "summary.csv").read_text().splitlines()[1:] == ["E,good,1,0,,"]


def test_finished_runs_are_skipped_until_the_flags_change(grid, tmp_path):
    for steps in (10, 10, 20, 20):
        assert not run_grid(grid(flags=[f"--num_timesteps={steps}"]))
    assert [call["num_timesteps"] for call in calls(tmp_path / "E/a-0")] == ["10", "20"]


def test_an_edited_flagfile_is_a_change(grid, tmp_path):
    flagfile = tmp_path / "my.flags"
    for text in ("--lr=1", "--lr=1", "--lr=2"):
        flagfile.write_text(text)
        run_grid(grid(flags=[f"--flagfile={flagfile}"]))
    assert len(calls(tmp_path / "E/a-0")) == 2


def test_a_refused_change_is_not_reported_and_leaves_the_run_finished(main, grid, tmp_path, capsys):
    run_grid(grid())
    assert main("--envs=E", "--seeds=1", "--variant=a:--refuse") == 1
    assert "failed: --refuse cannot change." in capsys.readouterr().err
    assert not (tmp_path / "summary.csv").exists()
    run_grid(grid())
    assert len(calls(tmp_path / "E/a-0")) == 2


def test_an_unfinished_run_is_resumed(grid, tmp_path):
    run_grid(grid())
    (tmp_path / "E/a-0/metadata.json").write_text('{"finished": false}')
    run_grid(grid())
    assert ["resume" in call for call in calls(tmp_path / "E/a-0")] == [True, True]


def test_evaluation_follows_training_and_is_repeated_only_when_stale(grid, tmp_path):
    for flags, episodes in [([], 0), ([], 3), ([], 3), ([], 4), (["--num_timesteps=9"], 4)]:
        run_grid(grid(flags=flags, eval_episodes=episodes))
    run = tmp_path / "E/a-0"
    assert [call.get("episodes") for call in calls(run)] == [None, "3", "4", None, "4"]
    assert json.loads((run / "evaluation.json").read_text())["mean_return"] == 77


def test_runs_overlap_and_share_the_cores(grid, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "available_cores", lambda: 6)
    assert not run_grid(grid(variants={"a": [], "b": ["--threads=5"]}, flags=["--until=2"]))
    (a,), (b,) = calls(tmp_path / "E/a-0"), calls(tmp_path / "E/b-0")
    assert (a["threads"], a["env_workers"], b["threads"]) == ("3", "3", "5")


def test_a_live_run_is_not_started_twice_and_sigterm_lets_it_checkpoint(grid, tmp_path):
    script = (
        "import functools, sys; from tfppo.cli import compare;"
        f"compare.Grid = functools.partial(compare.Grid, trainer={FAKE!r});"
        "sys.exit(compare.main())"
    )
    arguments = ["--envs=E", "--variant=a:--until=9", "--jobs=1", f"--out={tmp_path}"]
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as process:
        try:
            while not (tmp_path / "E/a-0/started").exists():
                assert process.poll() is None
                time.sleep(0.01)
            assert "Another process" in "".join(run_grid(grid()).values())
        finally:
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert (tmp_path / "E/a-0/checkpoint").exists()
    assert not (tmp_path / "E/a-1").exists()


def test_progress_is_read_from_the_last_whole_row(grid):
    (cell,) = grid().cells()
    assert fraction_done(cell) == 0
    cell.path.mkdir(parents=True)
    (cell.path / "config.flags").write_text("--num_timesteps=1e3\n")
    (cell.path / "progress.csv").write_text("fps,misc/total_timesteps\n9,100\n9,250\n9,4")
    assert fraction_done(cell) == 0.25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--envs and --out are required"),
        (["--envs=E", "--seeds=0"], "seeds"),
        (["--envs=a/b,a:b"], "would share"),
        (["--envs=E", "--variant=../up:"], "cannot name a directory"),
        (["--envs=E", "--variant=a:", "--variant=a:--lr=1"], "Two variants are named a"),
        (["--envs=E", "--variant=--lr=1"], "starts with its name"),
        (["--envs=E", "--variant=a:--lr='1"], "Cannot read the flags"),
        (["--envs=E", "--", "--seed=1"], "Use --seeds"),
        (["--envs=E", "--score=evaluation"], "needs --eval_episodes"),
    ],
)
def test_mistakes_are_refused_before_any_run(main, tmp_path, capsys, arguments, message):
    assert main(*arguments) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_reported_before_any_run(main, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    assert main("--envs=E") == 2
    assert "compare extra" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_an_empty_grid_is_refused(grid):
    with pytest.raises(UsageError, match="at least one"):
        grid(seeds=[])
