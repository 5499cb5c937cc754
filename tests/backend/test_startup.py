"""Used from Python, tfppo leaves the process as it found it."""

import os
import subprocess
import sys

import pytest

import tfppo
from tfppo.backend import startup

GUEST = """
import gc, os, sys
def forbidden(*arguments):
    sys.exit("tfppo changed the process")
gc.freeze = gc.disable = os.dup2 = os.fork = forbidden
sys.modules["jax"] = None  # TensorFlow imports it, and it sets a variable.
import tfppo
def ours():
    names = "KERAS", "TF_XLA", "TF_CPP", "TF_FORCE", "TF_ENABLE_ONEDNN"
    inherited = os.popen("env").read().splitlines()
    return [name for name in (*os.environ, *inherited) if name.startswith(names)]
config = tfppo.Config(compile_cache=sys.argv[1], num_env=1, nsteps=4, nminibatches=1, num_layers=0)
tfppo.PPO("CartPole-v1", config).collector.collect(4, estimate=False)
assert not ours(), ours()
"""


def test_an_agent_fills_the_compile_cache_and_changes_nothing_around_it(tmp_path):
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "KERAS"))}
    done = subprocess.run([sys.executable, "-c", GUEST, tmp_path], env=plain, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert list(tmp_path.glob("*.pb"))


def test_another_keras_backend_is_refused_before_and_after_its_import(monkeypatch):
    startup.import_tensorflow()
    monkeypatch.setattr("keras.backend.backend", lambda: "torch")
    with pytest.raises(tfppo.UsageError, match=r"backend torch.*KERAS_BACKEND=tensorflow"):
        startup.import_tensorflow()
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    with pytest.raises(tfppo.UsageError, match="backend jax"):
        startup.import_tensorflow()
