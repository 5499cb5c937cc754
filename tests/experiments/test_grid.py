import io
import json
import os
import sys

import pytest

from tests.experiments.fakes import FAKE, FakeGrid, calls, contents
from tfppo import resources
from tfppo.compare import run_grid
from tfppo.errors import UsageError
from tfppo.experiments import cells, grid_job

OBSTACLES = {
    "not a file that tfppo wrote": lambda path: path.write_text('{"mean_return": 1}'),
    "link": lambda path: path.symlink_to("elsewhere"),
    "pipe": lambda path: os.mkfifo(path),
    "read-only": lambda path: path.touch(0o444),
    "directory": lambda path: path.mkdir(),
}


def test_the_command_runs_the_grid_and_reports(main, tmp_path):
    grid = ["--envs=ALE/Pong-v5,E", "--seeds=2", "--first_seed=10"]
    assert main(*grid, "--variant=a:", "--variant=b:--score='200'", "--", "--score=100") == 0
    assert (tmp_path / "ALE_Pong-v5" / "b-11").is_dir()
    assert [row.split(",")[:4] for row in (tmp_path / "summary.csv").read_text().split()[1:]] == [
        [env, variant, "2", mean]
        for env in ("ALE/Pong-v5", "E")
        for variant, mean in [("a", "110.5"), ("b", "210.5")]
    ]


def test_a_failure_is_named_and_stops_no_other_run(main, tmp_path, capsys):
    variants = ["--variant=bad:--crash", "--variant=good:"]
    assert main("--envs=E", "--seeds=1", "--jobs=1", *variants) == 1
    errors = capsys.readouterr().err
    assert "E bad-0 failed: Exit status 1. RuntimeError: out of luck" in errors
    assert "1 of 2 runs failed" in errors
    assert "bad-0" in (tmp_path / "report.html").read_text()
    assert "E,good,1,0,," in (tmp_path / "summary.csv").read_text().splitlines()


def test_finished_runs_are_skipped_until_they_are_extended(grid, tmp_path):
    for steps in (10, 10, 20, 20):
        assert not run_grid(grid(flags=[f"--num_timesteps={steps}"]))
    assert [call["num_timesteps"] for call in calls(tmp_path / "E/a-0")] == ["10", "20"]


def test_a_run_that_the_trainer_refuses_keeps_everything(grid, tmp_path):
    first = grid(flags=["--num_timesteps=1"], eval_episodes=2)
    run_grid(first)
    run = tmp_path / "E/a-0"
    (run / "refuse").touch()
    failures = run_grid(grid(flags=["--num_timesteps=2"], eval_episodes=2))
    assert list(failures.values()) == ["--refuse cannot change."]
    assert json.loads((run / "evaluation.json").read_text())["mean_return"] == 77
    assert not run_grid(first)
    assert len(calls(run)) == 3


def test_an_evaluation_does_not_outlast_further_training(grid, tmp_path):
    run_grid(grid(flags=["--num_timesteps=1"], eval_episodes=2))
    (tmp_path / "E/a-0/fail").touch()
    assert run_grid(grid(flags=["--num_timesteps=2"]))
    assert not json.loads((tmp_path / "E/a-0/command.json").read_text())["finished"]
    (tmp_path / "E/a-0/fail").unlink()
    assert not run_grid(grid(flags=["--num_timesteps=2"]))
    assert not (tmp_path / "E/a-0/evaluation.json").exists()


def test_a_run_that_never_started_binds_nobody(grid):
    assert run_grid(grid(flags=["--crash"]))
    assert not run_grid(grid())


def test_each_run_saves_its_own_model(grid, tmp_path):
    for flags in ([], ["--save_path=models/m.ckpt"], ["--save_path=models/m.ckpt"]):
        assert not run_grid(grid(seeds=[0, 1], flags=flags, eval_episodes=1))
    assert [(tmp_path / f"E/a-{seed}/m.ckpt").read_text() for seed in (0, 1)] == ["0.0", "1.0"]
    assert ["save_path" in x for x in calls(tmp_path / "E/a-0") if "resume" in x] == [False, True]


def test_a_grid_of_one_run_saves_where_it_is_told(grid, tmp_path):
    run_grid(grid(flags=[f"--save_path={tmp_path / 'm.ckpt'}"]))
    assert (tmp_path / "m.ckpt").read_text() == "0.0"


def test_an_unfinished_run_is_resumed(grid, tmp_path):
    run_grid(grid())
    (tmp_path / "E/a-0/metadata.json").write_text('{"finished": false}')
    run_grid(grid())
    assert ["resume" in call for call in calls(tmp_path / "E/a-0")] == [True, True]


def test_evaluation_follows_training_and_is_repeated_only_when_stale(grid, tmp_path):
    for steps, episodes in [(1, 0), (1, 3), (1, 3), (1, 4), (9, 4)]:
        run_grid(grid(flags=[f"--num_timesteps={steps}"], eval_episodes=episodes))
    run = tmp_path / "E/a-0"
    assert [call.get("episodes") for call in calls(run)] == [None, "3", "4", None, "4"]
    assert json.loads((run / "evaluation.json").read_text())["mean_return"] == 77


def test_runs_overlap_and_share_the_cores(grid, tmp_path, monkeypatch, processes):
    monkeypatch.setattr(resources, "cores", lambda: 6)
    assert not run_grid(grid(variants={"a": [], "b": ["--threads=5"]}, flags=["--until=2"]))
    (a,), (b,) = calls(tmp_path / "E/a-0"), calls(tmp_path / "E/b-0")
    assert (a["threads"], a["env_workers"], b["threads"]) == ("3", "3", "5")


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
        (["--envs=E", "--variant=a:--nsteps=1,024"], "For one number, write 1024"),
        (["--envs=E", "--", "--expert_ent_coefs=0,01"], "For one number, write 0.01"),
        (["--envs=E", "--metric=eprewmen"], "Did you mean eprewmean?"),
        (["--envs=E", "--threshold=F=1"], "threshold"),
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


def test_a_metric_that_the_first_run_lacks_stops_the_grid(main, tmp_path, capsys):
    assert main("--envs=E", "--seeds=3", "--jobs=1", "--metric=fsp", "--", "--log=fps") == 2
    errors = capsys.readouterr().err
    assert "Did you mean fps?" in errors and errors.count("finished.") == 1
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize("problem", OBSTACLES)
@pytest.mark.parametrize("name", ["command.json", "evaluation.json", "output.log"])
def test_what_is_in_the_way_is_refused_before_any_run(grid, tmp_path, name, problem):
    (tmp_path / "E/a-1").mkdir(parents=True)
    OBSTACLES[problem](tmp_path / "E/a-1" / name)
    untouched = contents(tmp_path)
    with pytest.raises(UsageError, match=f"{name} is .*{problem}"):
        run_grid(grid(seeds=[0, 1]))
    assert contents(tmp_path) == untouched


@pytest.mark.parametrize(
    ("name", "message"), [("E", "no writable directory"), ("E/a-0/monitor.csv", "did not write")]
)
def test_a_runs_place_is_taken(grid, tmp_path, name, message):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("Mine")
    with pytest.raises(UsageError, match=message):
        run_grid(grid())


def test_any_legal_path_works_on_any_terminal(tmp_path, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stderr", stream)
    out = tmp_path / "old[1]" / "a\\b c,d" / "实验*"
    for _ in range(2):
        assert not run_grid(FakeGrid(out, ["E"], {"é基": []}, [0], eval_episodes=1))
    printed = stream.buffer.getvalue().decode("cp1252")
    assert "E é\\u57fa-0 finished" in printed and "1 finished earlier" in printed


@pytest.fixture
def own_evaluator(monkeypatch):
    """The fake evaluator passes for tfppo-eval."""
    monkeypatch.setattr(cells, "EVALUATOR", FAKE)
    monkeypatch.setattr(grid_job, "EVALUATOR", FAKE)


def test_a_game_is_evaluated_unasked_and_once(grid, tmp_path, own_evaluator):
    variants = {"game": ["--log=eprewmean/white,eprewmean/black"], "alone": ["--log=eprewmean"]}
    for _ in range(2):
        assert not run_grid(grid(variants=variants))
    assert [call.get("episodes") for call in calls(tmp_path / "E/game-0")] == [None, "100"]
    assert len(calls(tmp_path / "E/alone-0")) == 1


def test_variants_with_different_opponents_all_face_random_play(main, tmp_path, own_evaluator):
    variants = ["--variant=a:--opponent=pool", "--variant=b:--opponent=mine:expert"]
    assert main("--envs=E", "--seeds=1", *variants, "--", "--network=mine:make") == 0
    for run in ("E/a-0", "E/b-0"):
        evaluation = calls(tmp_path / run)[-1]
        assert (evaluation["opponent"], evaluation["network"]) == ("random", "mine:make")
    assert (tmp_path / "summary.csv").read_text().split()[1:] == ["E,a,1,77,,", "E,b,1,77,,"]
