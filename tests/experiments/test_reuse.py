import json

import pytest

from tests.experiments.fakes import calls, contents
from tfppo.compare import run_grid
from tfppo.config import Config, flagfile, presets, stored
from tfppo.errors import UsageError


@pytest.fixture
def trained(grid, tmp_path):
    """A run with the config.flags of tfppo-train, which may have `fitted` some settings."""

    def train(flags, release=False, **fitted):
        (cell,) = grid(flags=flags).cells()
        config = presets.resolve(Config(**{"num_timesteps": 10**6} | cell.given), "default")
        config = config.replace(**{"threads": 2, "vectorizer": "sync"} | fitted)
        cell.path.mkdir(parents=True)
        (cell.path / "config.flags").write_text(flagfile.render(stored.recorded(config)))
        assert not run_grid(cell.grid)
        if release:
            request = {"flags": cell.flags, "flagfiles": []}
            (cell.path / "command.json").write_text(json.dumps(request))
        return cell.path

    return train


EQUAL = {
    "spelling": (["--lr=1e-4", "--noxla"], ["--xla=false", "--lr", "0.0001"], {}),
    "the preset's value": (["--gamma=0.995"], [], {}),
    "the preset's name": ([], ["--preset=default"], {}),
    "the default length": ([], ["--num_timesteps=1e6"], {}),
    "bookkeeping": (["--log_interval=5"], ["--save_seconds=9"], {}),
    "a CNN for images": ([], [], {"network": "cnn"}),
    "fewer minibatches": (["--alg=ppo2"], ["--alg=ppo2"], {"nminibatches": 1}),
    "a measured size": (
        ["--memory_budget=1GB"],
        ["--memory_budget=1024MB"],
        {"microbatch_size": 8},
    ),
    "inherited": (["--load_path=old"], ["--load_path=old"], {"num_hidden": 8}),
    "no limit": (["--max_grad_norm="], ["--max_grad_norm=none"], {}),
}
UNEQUAL = {
    "--gamma was 0.9, now 0.995": (["--gamma=0.9"], [], {}),
    "--target_kl was 0.1, now unset": (["--target_kl=0.1"], [], {}),
    "--num_timesteps was 20, now 10": (["--num_timesteps=20"], ["--num_timesteps=10"], {}),
    "--num_timesteps was 20, now 1000000": (["--num_timesteps=20"], [], {}),
    "--preset was default, now ppo2": ([], ["--preset=ppo2"], {}),
    "--preset was mujoco, now unset": (["--preset=mujoco"], [], {}),
    "--microbatch_size was 8, now 4": (["--microbatch_size=8"], ["--microbatch_size=4"], {}),
    "--microbatch_size was 8, now unset": (["--microbatch_size=8"], [], {}),
    "--network was cnn, now mlp": ([], ["--network=mlp"], {"network": "cnn"}),
    "--network was mlp, now unset": (["--network=mlp"], [], {}),
    "--load_path was old, now unset": (["--load_path=old"], [], {}),
    "--lam was 0.98, now high": ([], ["--lam=high"], {}),
    "--score was unset, now 5": ([], ["--score=5"], {}),
}


@pytest.mark.parametrize("release", [False, True])
@pytest.mark.parametrize("case", EQUAL)
def test_equal_resolved_settings_are_reused(trained, grid, case, release):
    before, now, fitted = EQUAL[case]
    run = trained(before, release, **fitted)
    assert not run_grid(grid(flags=now))
    assert len(calls(run)) == 1


@pytest.mark.parametrize("release", [False, True])
@pytest.mark.parametrize("message", UNEQUAL)
def test_other_settings_are_refused_before_any_work(trained, grid, tmp_path, message, release):
    before, now, fitted = UNEQUAL[message]
    trained(before, release, **fitted)
    untouched = contents(tmp_path)
    with pytest.raises(UsageError, match=f"(?s)a-0: .*{message}.*another variant name"):
        run_grid(grid(flags=now, seeds=[1, 0]))
    assert contents(tmp_path) == untouched


def test_a_higher_length_extends_a_run(trained, grid):
    run = trained(["--num_timesteps=10"], release=True)
    assert not run_grid(grid(flags=["--num_timesteps=2e1"]))
    assert calls(run)[-1]["num_timesteps"] == "2e1"


def test_only_the_microbatch_may_change_in_an_unfinished_run(trained, grid):
    run = trained(["--gamma=0.9"])
    (run / "metadata.json").write_text('{"finished": false}')
    with pytest.raises(UsageError, match="--gamma was"):
        run_grid(grid())
    assert not run_grid(grid(flags=["--gamma=0.9", "--microbatch_size=4"]))
    assert len(calls(run)) == 2


@pytest.mark.parametrize(
    ("name", "value", "fitted"), [("gamma", 0.5, {}), ("network", "gru", {"network": "cnn"})]
)
def test_an_edited_preset_is_a_change(trained, grid, monkeypatch, name, value, fitted):
    trained([], **fitted)
    edited = presets.load("default").replace(**{name: value})
    monkeypatch.setattr(presets, "load", lambda _: edited)
    with pytest.raises(UsageError, match=f"--{name} was .*, now {value}"):
        run_grid(grid(flags=[]))


@pytest.mark.parametrize("name", ["gamma", "of_another_trainer"])
def test_an_included_flagfile_counts_by_its_settings(grid, tmp_path, name):
    (tmp_path / "outer.flags").write_text("--flagfile=inner.flags")
    same = grid(flags=[f"--flagfile={tmp_path / 'outer.flags'}"])
    for text in (f"--{name}=0.5", f"# Short-sighted.\n--{name}=0.5  # Very.\n"):
        (tmp_path / "inner.flags").write_text(text)
        run_grid(same)
    assert len(calls(tmp_path / "E/a-0")) == 1
    (tmp_path / "inner.flags").write_text(f"--{name}=0.6")
    with pytest.raises(UsageError, match=f"--{name} was 0.5, now 0.6"):
        run_grid(same)


@pytest.mark.parametrize("edit", ["", "--network=lstm"])
def test_an_included_flagfile_of_a_run_of_the_release(trained, grid, tmp_path, edit):
    (tmp_path / "outer.flags").write_text("--flagfile=inner.flags")
    (tmp_path / "inner.flags").write_text("--network=gru")
    flags = [f"--flagfile={tmp_path / 'outer.flags'}"]
    run = trained(flags, release=True)
    assert not run_grid(grid(flags=flags))
    assert len(calls(run)) == 1
    (tmp_path / "inner.flags").write_text(edit)
    with pytest.raises(UsageError, match="--network was gru"):
        run_grid(grid(flags=flags))


def test_an_unfinished_run_without_a_manifest_goes_by_its_command(trained, grid):
    run = trained(["--gamma=0.9"])
    (run / "command.json").unlink()
    command = ["train", "--threads=2", "--env_workers=2", "--gamma=0.9", "--env=E", "--seed=0"]
    (run / "metadata.json").write_text(json.dumps({"command": command, "finished": False}))
    with pytest.raises(UsageError, match=r"--gamma was 0\.9"):
        run_grid(grid())
    assert not run_grid(grid(flags=["--gamma=0.9"]))
    assert len(calls(run)) == 2
