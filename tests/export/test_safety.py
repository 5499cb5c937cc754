"""What a stored policy may run, and what an export gives away."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import tfppo
from tests.playground import Walk, tiny
from tfppo.checkpoint import store
from tfppo.cli import evaluate, export
from tfppo.export import safety, saved_model


def with_a_table():
    rounded = keras.layers.Lambda(lambda x: tf.cast(x, tf.int64))
    table = keras.layers.IntegerLookup(vocabulary=[0, 1], output_mode="multi_hot")
    return keras.Sequential([rounded, table, keras.layers.Lambda(lambda x: tf.cast(x, tf.float32))])


def test_our_export_opens_and_one_that_writes_a_file_is_refused(tmp_path):
    tfppo.PPO(Walk, tiny(), policy=with_a_table).export(tmp_path / "1")
    assert saved_model.load(tmp_path / "1").name == "policy"

    module, target = tf.Module(), tmp_path / "written"

    def write():
        tf.io.write_file(str(target), "x")

    module.run = tf.function(write, input_signature=[], autograph=False)
    tf.saved_model.save(module, str(tmp_path / "2"))
    description = tmp_path / "2" / saved_model.DESCRIPTION
    description.parent.mkdir()
    description.write_bytes((tmp_path / "1" / saved_model.DESCRIPTION).read_bytes())
    with pytest.raises(tfppo.UsageError, match="WriteFile"):
        saved_model.load(tmp_path / "2")
    assert not target.exists()


RELEASED = sorted(Path(__file__).parents[1].glob("release/0.*/*/export/**/saved_model.pb"))


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: "/".join(file.parts[-5:-1]))
def test_the_exports_of_releases_hold_only_arithmetic(file):
    safety.require_only_arithmetic(file.parent)


class Licensed(Walk):
    """Pays `pay` a step if it has the right key."""

    def __init__(self, login=None, pay=1):
        super().__init__()
        self.pay = pay if login == {"key": "hunter2"} else 0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.pay), *rest


def test_an_export_holds_no_secret_and_its_evaluation_asks_for_them(tmp_path, capsys):
    def score(path, *flags):
        status = evaluate.main([f"--load_path={path}", "--episodes=1", *flags])
        shown = capsys.readouterr()
        return shown.err if status else json.loads(shown.out.splitlines()[-1])["mean_return"]

    login, run = {"login": {"key": "hunter2"}}, tmp_path / "private_folder"
    config = tiny(env_kwargs=login | {"pay": 3}, log_path=run, log_format="csv")
    with tfppo.PPO("tests.export.test_safety:Licensed", config) as agent:
        agent.learn(1)
    shutil.copytree(run / "export", away := tmp_path / "away")
    everything = b"".join(path.read_bytes() for path in away.rglob("*") if path.is_file())
    for secret in ("hunter2", "private_folder", str(Path(tfppo.__file__).parent)):
        assert secret.encode() not in everything
    assert score(run / "export") == 21
    assert """--env_kwargs='{"login": "..."}'""" in score(away)
    assert score(away, f"--env_kwargs={json.dumps(login)}") == 21


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A checkpoint of a game, and a function that writes it with other settings."""
    state = tfppo.PPO("tests.networks.tasks:Duel", tiny()).train_state()

    def write(parts=None, **settings):
        path = tmp_path_factory.mktemp("stored") / "agent"
        changes = {"settings": state.settings | settings, "parts": parts or {}}
        store.write(path, dataclasses.replace(state, **changes))
        return path

    return write


@pytest.mark.parametrize("code", ["os:getcwd", "numpy:zeros"])
def test_the_commands_refuse_stored_code_that_is_not_the_users_own(stored, code, tmp_path, capsys):
    network = stored(network=code)
    copy = {"opponents": {"path": "gone", "source": store.read(network).to_data()}}
    named = [stored(**{name: code}) for name in ("env", "wrappers", "opponent")]
    nested = [stored(opponent=str(network)), stored(copy, opponent="gone")]
    calls = [(evaluate, f"--load_path={path}") for path in (network, *named, *nested)]
    calls += [(evaluate, f"--load_path={stored()}", f"--opponent={network}")]
    calls += [(export, f"--load_path={network}", f"--export_path={tmp_path}")]
    for command, *flags in calls:
        assert command.main(flags) == 2
        assert re.search(f"not your own: .*{code}", capsys.readouterr().err)
    with pytest.raises(tfppo.UsageError, match="not your own"):
        tfppo.PPO("tests.networks.tasks:Duel", tiny(kl_coef=1, reference_path=network))
