"""People's files, signals, strangers' runs and absurd sizes."""

import os
import shutil
import signal
import sys

import pytest

import tfppo
from tests.cli.oversized import CASES
from tests.playground import BARE_FLAGS, STEPS, bare, files, finish, rows, start, wait_for
from tfppo.checkpoint import store
from tfppo.cli import evaluate, export, train

CARTPOLE = ["--env=CartPole-v1", *BARE_FLAGS, f"--num_timesteps={2 * STEPS}"]
CALLS = []


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_absurd_sizes_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    status, output = finish(start("tests.cli.oversized", tmp_path))
    assert status == 0, output
    for line, limit in zip(output.splitlines(), CASES.values(), strict=True):
        assert line.startswith("error: ") and limit in line and len(line) < 500, line


def read_only(path):
    path.touch(0o444)


@pytest.mark.parametrize("name", ["run/config.flags", "run/metadata.json", "saved"])
@pytest.mark.parametrize(
    "make",
    [lambda x: x.write_text("{}"), lambda x: x.symlink_to("other"), os.mkfifo, os.mkdir, read_only],
)
def test_what_is_in_the_way_is_refused_before_any_work(name, make, tmp_path, capsys):
    (tmp_path / "run").mkdir()
    make(tmp_path / name)
    before = files(tmp_path), sorted(tmp_path.rglob("*"))
    assert train.main([*CARTPOLE, "--log_path=run", "--save_path=saved"]) == 2
    assert name in capsys.readouterr().err
    assert (files(tmp_path), sorted(tmp_path.rglob("*"))) == before


@pytest.mark.usefixtures("empty_exports")
def test_resuming_destroys_nothing(tmp_path):
    assert train.main([*CARTPOLE, "--log_path=run", "--eval_interval=1", "--eval_episodes=1"]) == 0
    (tmp_path / "run/log.txt").write_text("my notes")
    assert train.main(["--resume", "--log_path=run", f"--num_timesteps={3 * STEPS}"]) == 0
    assert (tmp_path / "run/log.txt").read_text() == "my notes"

    for path in store.listed(tmp_path / "run"):
        path.unlink()
    before = files(tmp_path)
    assert train.main([*CARTPOLE, "--resume", "--log_path=run"]) == 2
    assert files(tmp_path) == before


@pytest.mark.usefixtures("empty_exports")
def test_a_repeat_keeps_the_first_runs_model(tmp_path):
    assert train.main([*CARTPOLE, "--log_path=a", "--save_path=model"]) == 0
    before = (tmp_path / "model").read_bytes()
    assert train.main(["--flagfile=a/config.flags", "--log_path=b", "--seed=9"]) == 0
    assert (tmp_path / "model").read_bytes() == before


@pytest.mark.usefixtures("empty_exports")
def test_logs_that_were_saved_again_keep_every_row(tmp_path):
    flags = [*CARTPOLE, "--log_interval=1", "--max_episode_steps=3", "--lr=1e-3"]
    for run in ("whole", "run"):
        assert train.main([*flags, f"--log_path={run}"]) == 0
    for path in (tmp_path / "run").glob("*.csv"):
        path.write_bytes(path.read_text().replace(",", ";").replace("\n", "\r\n").encode("utf-16"))
    for run in ("whole", "run"):
        assert train.main(["--resume", f"--log_path={run}", f"--num_timesteps={3 * STEPS}"]) == 0
    for name, key in (("progress.csv", "misc/episodes"), ("0.0.monitor.csv", "l")):
        ours, theirs = ([row[key] for row in rows(f"{run}/{name}")] for run in ("run", "whole"))
        assert ours == theirs


def test_any_legal_path_works(capsys):
    run = "old[1]/a\\b *?é"
    assert train.main([*CARTPOLE, f"--log_path={run}"]) == 0
    for path in (run, f"{run}/export/1"):
        assert evaluate.main([f"--load_path={path}", "--episodes=1", "--seed=0"]) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert first == second


@pytest.mark.parametrize("ending", ["hang-up", "closed pipe"])
def test_a_hang_up_or_a_closed_pipe_gets_a_checkpoint(ending, tmp_path):
    flags = "--num_timesteps=1e9", "--log_format=stdout,csv", "--log_interval=1"
    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, a child would ignore it.
    process = start("tfppo.cli.train", *CARTPOLE, *flags, f"--log_path={tmp_path}")
    signal.signal(signal.SIGHUP, usual)
    wait_for(process, (tmp_path / "progress.csv").exists)
    if ending == "hang-up":
        process.send_signal(signal.SIGHUP)
        assert finish(process)[0] == 128 + signal.SIGHUP
    else:
        process.stdout.close()
        assert process.wait(120) == 128 + signal.SIGPIPE
    assert store.read(tmp_path).updates == len(rows(tmp_path / "progress.csv"))


def strangers_wrapper(env):
    CALLS.append(env)
    return env


def test_safe_mode_refuses_the_code_that_a_file_names(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "stranger", sys.modules[__name__])
    named = "--wrappers=stranger:strangers_wrapper"
    assert train.main([*CARTPOLE, named, "--log_path=run", "--save_path=stored"]) == 0
    shutil.move("stored", "model")
    CALLS.clear()

    for command, *flags in [
        (evaluate, "--load_path=run"),
        (evaluate, "--load_path=run/export", "--env=CartPole-v1"),
        (train, "--load_path=model", "--log_path=other"),
        (train, "--resume", "--log_path=run"),
        (train, "--flagfile=run/config.flags", "--log_path=other"),
    ]:
        assert command.main([*flags, "--safe_mode"]) == 2
        assert named in capsys.readouterr().err
    with pytest.raises(tfppo.UsageError, match="strangers_wrapper"):
        tfppo.PPO.load("model", safe_mode=True)
    assert export.main(["--load_path=run", "--export_path=out", "--safe_mode"]) == 0  # Not needed.
    assert not CALLS

    more = f"--num_timesteps={3 * STEPS}"
    assert train.main(["--resume", "--log_path=run", "--safe_mode", named, more]) == 0
    assert not (tmp_path / "stored").exists()
    assert evaluate.main(["--load_path=run", "--episodes=1"]) == 0
    assert CALLS


@pytest.mark.parametrize("name", ["stranger:strangers_wrapper", "stranger.python:object"])
def test_a_checkpoint_cannot_switch_safe_mode_off_or_hide_a_name(name, tmp_path):
    state = tfppo.PPO("CartPole-v1", bare()).train_state()
    state.settings["wrappers"] = name
    state.initial_settings["safe_mode"] = "true"
    store.write(tmp_path / "theirs", state)
    with pytest.raises(tfppo.UsageError, match="safe_mode does not run"):
        tfppo.PPO.load("theirs", safe_mode=True)


def test_a_flagfile_cannot_switch_safe_mode_off(tmp_path, capsys):
    (tmp_path / "theirs").write_text("--nosafe_mode\n--env=os:getcwd")
    assert train.main(["--safe_mode", "--flagfile=theirs"]) == 2
    assert "safe_mode does not run" in capsys.readouterr().err


@pytest.mark.usefixtures("empty_exports")
def test_ppo2_keeps_every_periodic_checkpoint(tmp_path):
    config = bare(alg="ppo2", save_interval=1, log_path=tmp_path)
    tfppo.PPO("CartPole-v1", config).learn(5 * STEPS)
    assert len(store.listed(tmp_path)) == 5


def test_help_shows_the_preset_that_would_apply(capsys):
    with pytest.raises(SystemExit):
        train.main(["--env=Hopper-v5", "--help"])
    assert "(default: 'mujoco')" in " ".join(capsys.readouterr().out.split())


def test_another_librarys_name_gets_ours(capsys):
    assert train.main(["--learning_rate=1"]) == 2
    assert "--lr" in capsys.readouterr().err
