"""An I/O error at any read or write of a run loses nothing, and nothing is claimed falsely."""

import builtins
import contextlib
import errno
import io
import itertools
import json
import os
import shutil

import pytest

import tfppo
from tests.playground import STEPS, Walk, bare
from tfppo.checkpoint import store
from tools.kill_runs import differences

pytestmark = pytest.mark.usefixtures("empty_exports")
CALLS = [(builtins, "open"), (io, "open")]
CALLS += [(os, name) for name in ("open", "listdir", "stat", "lstat", "replace", "unlink", "mkdir")]


def score(agent, statistics):
    statistics["eval_eprewmean"] = agent.updates % 3


def agent_in(run):
    config = bare(log_path=run, resume=True, num_timesteps=3 * STEPS, num_env=1, nsteps=STEPS)
    config = config.replace(save_interval=1, keep_checkpoints=2, log_format="csv,json")
    return tfppo.PPO(Walk, config, callbacks=score)


@contextlib.contextmanager
def failing(run, number):
    """Fails that call, of those that reach the run's files. Yields the calls so far."""
    calls = []

    def guarded(function):
        def call(path, *arguments, **named):
            if function is sync or str(path).startswith(str(run)):
                calls.append(f"{function.__name__} {path}")
                if len(calls) - 1 == number:
                    raise OSError(errno.EIO, os.strerror(errno.EIO))
            return function(path, *arguments, **named)

        return call

    sync = os.fsync
    with pytest.MonkeyPatch.context() as patch:
        for module, name in [*CALLS, (os, "fsync")]:
            patch.setattr(module, name, guarded(getattr(module, name)))
        yield calls


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    """A run that was cut short after its first update."""
    folder = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfppo.export.saved_model.export_next", lambda *_: None)
        agent_in(folder / "begun").learn(STEPS)
    return folder / "begun"


@pytest.mark.quick("resumed-0")
@pytest.mark.parametrize("share", range(12))
@pytest.mark.parametrize("start", ["new", "resumed"])
def test_an_error_at_each_call_in_turn(start, share, begun, tmp_path):
    """Each `share` takes every twelfth call. Half go on with the live agent, and half resume."""
    agent_in(whole := tmp_path / "whole").learn()
    for turn in itertools.count():
        run, agent, number = tmp_path / f"run{turn}", None, 12 * turn + share
        if start == "resumed":
            shutil.copytree(begun, run)
        with failing(run, number) as calls, contextlib.suppress(OSError):
            agent = agent_in(run)
            agent.learn()
        if len(calls) <= number:
            break
        if (run / "metadata.json").exists() and json.loads((run / "metadata.json").read_text())[
            "finished"
        ]:
            last = store.read(run).updates
            assert last == 3 or (start, last) == ("resumed", 1), calls[number]
        assert not list(run.rglob("*.damaged")), calls[number]
        (agent if agent and turn % 2 else agent_in(run)).learn()
        assert set(differences(whole, run)) <= {"files"}, calls[number]  # Older checkpoints.
        assert list(run.glob("export/*/saved_model.pb")), calls[number]
        assert store.read(run / "checkpoints/best.ckpt").updates == 2, calls[number]
    assert turn > 3
