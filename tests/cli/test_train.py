"""tfppo-train, as a user calls it."""

import json
import re
import signal

import numpy as np
import psutil
import pytest

from tests.playground import (
    BARE_FLAGS,
    FLAGS,
    STEPS,
    column,
    finish,
    rows,
    start,
    wait_for,
)
from tfppo.checkpoint import store
from tfppo.cli.train import main
from tools.kill_runs import differences

pytestmark = pytest.mark.usefixtures("empty_exports")
CARTPOLE = ["--env=CartPole-v1", *FLAGS]
BARE = ["--env=CartPole-v1", *BARE_FLAGS]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_config_flags_repeats_a_run_that_drew_its_seed(tmp_path):
    flags = [flag for flag in CARTPOLE if "seed" not in flag]
    assert main([*flags, "--num_timesteps=48", "--lr=lambda f: 1e-2*f"]) == 0
    (first,) = (tmp_path / "runs").iterdir()
    assert not re.search("--(log_path|resume)", (first / "config.flags").read_text())
    assert main([f"--flagfile={first}/config.flags", "--log_path=second"]) == 0
    assert differences(first, tmp_path / "second") == []


def test_a_baselines_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_LOGDIR", "logs")
    command = ["--alg=ppo2", "--env", "CartPole-v1", "--nsteps=8", "--noptepochs=1", "--eager"]
    assert (
        main([*command, "--num_timesteps=1.6e1", "--lr=lambda f: 3e-4*f", "--save_path=m/a"]) == 0
    )
    assert column("logs", "misc/lr") == pytest.approx([3e-4, 1.5e-4])
    assert column("logs", "misc/optimizer_steps") == [4, 4]
    assert re.search(r"\| misc/total_timesteps +\| 16 +\|", capsys.readouterr().out)
    assert (tmp_path / "logs" / "log.txt").exists()

    monkeypatch.setenv("OPENAI_LOG_FORMAT", "json")
    assert main([*command, "--num_timesteps=8", "--load_path=m/a", "--log_path=more"]) == 0
    assert [path.name for path in tmp_path.glob("more/progress.*")] == ["progress.json"]
    assert main([*command, "--num_timesteps=0", "--load_path=m/a", "--log_path=same"]) == 0
    np.testing.assert_equal(*(store.read(path).policies for path in ("same", "m/a")))


def test_a_chosen_microbatch_is_reported_and_recorded(tmp_path, capsys):
    assert main([*CARTPOLE, "--memory_budget=1GB", "--num_timesteps=1", "--log_path=run"]) == 0
    assert "microbatch_size=24 " in capsys.readouterr().err
    assert "--microbatch_size=24\n" in (tmp_path / "run" / "config.flags").read_text()


def test_the_bar_shows_return_speed_and_time_left(capsys):
    main([*BARE, "--progress", "--num_timesteps=72"])
    assert re.search(r"100%.*<00:00, .* steps.*, return \d", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name an environment"),
        (["--env=CartPol-v1"], "CartPole"),
        ([*CARTPOLE, "--gama=1"], "Did you mean --gamma"),
        ([*CARTPOLE, "--gamma=2"], "at most 1"),
        ([*CARTPOLE, "--nepisodes=2"], "alternatives"),
        ([*CARTPOLE, "--lr=lambda f: print(f)"], "not arithmetic"),
        ([*CARTPOLE, "--alg=a2c"], "ppo2"),
        ([*CARTPOLE, "--log_path=file"], "is a file"),
        ([*CARTPOLE, "--log_path=file/run"], "Cannot write"),
        ([*CARTPOLE, "--load_path=nowhere"], "no run or checkpoint"),
        ([*CARTPOLE, "--resume"], "--log_path"),
        (["--resume", "--log_path=nowhere"], "no run to resume"),
        ([*CARTPOLE, "--num_workers=2", "--rank_weight=1,2,3"], "3 values for 2"),
        ([*CARTPOLE, "--nsteps=1e11", "--log_path=run"], "B"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(arguments, message, capsys, tmp_path):
    (tmp_path / "file").touch()
    assert main(arguments) != 0
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"cluster": {"worker": ["a:1", "b:1"]}}', '{"cluster": {"ps": ["a:1"]}}']
)
def test_a_bad_tf_config_is_explained(text, monkeypatch, capsys):
    monkeypatch.setenv("TF_CONFIG", text)
    assert main(CARTPOLE) == 2
    assert "TF_CONFIG cannot be used" in capsys.readouterr().err


def test_a_normal_run_says_two_lines(tmp_path):
    flags = "--noeager", "--num_timesteps=48", f"--log_path={tmp_path}/run"
    usual = "--xla_backend_optimization_level=0"  # With the code generator that users get.
    status, output = finish(start("tfppo.cli.train", *CARTPOLE, *flags, XLA_FLAGS=usual))
    assert status == 0
    ours = [line for line in output.splitlines() if "support for Python 3.10" not in line]
    assert [line.split()[0] for line in ours] == ["Training:", "Done"], output
    assert (tmp_path / "run/export/1/saved_model.pb").stat().st_size
    assert json.loads((tmp_path / "run/metadata.json").read_text())["finished"]


def test_local_workers_outlast_a_signal_a_death_and_a_change_of_number(tmp_path):
    run = tmp_path / "run"

    def updates():
        return len(rows(run / "progress.csv")) if (run / "progress.csv").exists() else 0

    flags = "--num_workers=2", "--num_timesteps=1e9", f"--log_path={run}"
    launcher = start("tfppo.cli.train", *BARE, *flags)
    wait_for(launcher, lambda: updates() >= 2)
    launcher.terminate()
    status, output = finish(launcher)
    assert status == 128 + signal.SIGTERM, output
    assert [line.split()[0] for line in output.splitlines()] == ["Training:", "Interrupted."]
    saved = store.read(run).updates
    assert saved == updates()

    launcher = start("tfppo.cli.train", "--resume", f"--log_path={run}")
    wait_for(launcher, lambda: updates() >= saved + 2)
    workers = [x for x in psutil.Process(launcher.pid).children() if "TF_CONFIG" in x.environ()]
    workers[1].kill()
    status, output = finish(launcher)
    assert status == 1
    assert "lost its connection to worker" in output and "died of signal 9" in output
    assert "Traceback" not in output
    assert not any(worker.is_running() for worker in workers)

    total = 2 * STEPS * saved + STEPS
    assert main(["--resume", "--log_path=run", "--num_workers=1", f"--num_timesteps={total}"]) == 0
    expected = [2 * STEPS * (update + 1) for update in range(saved)] + [total]
    assert column(run, "misc/total_timesteps") == expected
    logged = sum(len(rows(path)) for path in run.glob("[01].[01].monitor.csv"))
    assert logged == column(run, "misc/episodes")[-1]


def test_tensorflow_is_set_up_before_a_users_module_can_import_it(tmp_path, monkeypatch):
    (tmp_path / "early.py").write_text(
        "import os\nraise SystemExit(os.environ.get('TF_FORCE_GPU_ALLOW_GROWTH'))"
    )
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SystemExit, match="true"):
        main(["--env=early:make"])
