"""By default, a stored file can run only the user's own code and tfppo's parts."""

import sys

import pytest

import tfppo
from tests.playground import bare
from tfppo.checkpoint import store
from tfppo.cli import evaluate, export, train
from tfppo.config.imports import load
from tfppo.config.safe_mode import vet_code

OWN = """
import functools
import os
from os import system
from shutil import rmtree

def make(): ...

bound = functools.partial(make)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(OWN)
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    for name in ("config.flags", "metadata.json"):
        (tmp_path / "run" / name).touch()
    (tmp_path / "run/planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("mine", "run"):
        sys.modules.pop(name, None)


def vet(name, origin="run", safe_mode=None):
    vet_code(tfppo.Config(env=name), ["env"], origin, safe_mode)


@pytest.mark.parametrize(
    "name",
    ["CartPole-v1", "mine:make", "mine:bound", "mine:Own-v0", "tfppo.examples.aiming:Aiming"],
)
def test_ones_own_code_passes_unless_safe_mode_is_on(name):
    vet(name)
    if ":" in name:
        with pytest.raises(tfppo.UsageError, match="safe_mode does not run"):
            vet(name, safe_mode=True)


@pytest.mark.parametrize(
    "name",
    [
        *("os:system", "builtins:exec", "subprocess:run", "posix:system", "os.path:exists"),
        *("antigravity:CartPole-v1", "numpy:save", "pip._internal:main", "__main__:main"),
        *("mine:os.system", "mine:system", "mine:rmtree", "mine:make.__globals__.clear"),
        *("tfppo.storage.files:write_text", "tfppo.examples.aiming:np.save", "run.planted:make"),
    ],
)
def test_any_other_is_refused_by_name_unless_the_file_is_trusted(name):
    with pytest.raises(tfppo.UsageError, match=f"not your own: `env={name}`"):
        vet(name)
    vet(name, safe_mode=False)


@pytest.mark.parametrize("origin", [".", "checkpoints/best.ckpt"])
def test_the_loaded_run_is_foreign_even_as_the_working_directory(origin, monkeypatch):
    monkeypatch.chdir("run")
    with pytest.raises(tfppo.UsageError, match="not your own"):
        vet("planted:make", origin)


def test_every_reader_refuses_by_default(tmp_path, capsys):
    state = tfppo.PPO("CartPole-v1", bare()).train_state()
    state.settings.update(network="os:getcwd", safe_mode="false")
    store.write(tmp_path / "run/checkpoints/00000000.ckpt", state)
    (tmp_path / "theirs.flags").write_text("--nosafe_mode\n--network=os:getcwd")
    for command, *flags in [
        (evaluate, "--load_path=run"),
        (export, "--load_path=run", "--export_path=out"),
        (train, "--load_path=run"),
        (train, "--resume", "--log_path=run"),
        (train, "--flagfile=theirs.flags", "--env=CartPole-v1"),
    ]:
        assert command.main(flags) == 2
        assert "not your own: --network=os:getcwd" in capsys.readouterr().err
    with pytest.raises(tfppo.UsageError, match="not your own"):
        tfppo.PPO.load("run")


def test_a_file_cannot_say_where_compiled_programs_come_from():
    with pytest.raises(tfppo.UsageError, match="compile_cache=run/cache"):
        vet_code(tfppo.Config(compile_cache="run/cache"), ["compile_cache"], "run", None)


def test_an_installed_wrapper_loads_once_it_is_given_again():
    wrappers = "gymnasium.wrappers:FlattenObservation"
    tfppo.PPO("CartPole-v1", bare(wrappers=wrappers)).save("agent")
    with pytest.raises(tfppo.UsageError, match=wrappers):
        tfppo.PPO.load("agent")
    assert tfppo.PPO.load("agent", wrappers=wrappers).learn(1).updates == 1


def test_a_module_of_the_working_directory_loads_and_leaves_sys_path_alone(monkeypatch):
    monkeypatch.setattr("tfppo.config.imports.owns_process", False)
    before = list(sys.path)
    assert load("mine:make", "env").__name__ == "make"
    assert sys.path == before


def test_an_unset_env_does_not_vouch_for_the_stored_one(tmp_path):
    state = tfppo.PPO("CartPole-v1", bare()).train_state()
    state.settings["env"] = "os:getcwd"
    store.add(tmp_path / "theirs", state, keep=1)
    with pytest.raises(tfppo.UsageError, match="not your own"):
        tfppo.PPO(config=tfppo.Config(env=None, resume=True, log_path="theirs"))
