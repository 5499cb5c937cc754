"""Copies that raise, hang, die or diverge: what is said, and what takes their place."""

import re
import shlex
from contextlib import closing

import gymnasium
import numpy as np
import pytest

from tests.envs.toys import Faulty, Flaky, play
from tfppo import Config, EnvError, UsageError, make_envs
from tfppo.cli import evaluate
from tfppo.storage import archive

pytestmark = pytest.mark.filterwarnings("ignore:Environment")


@pytest.fixture
def opened(tmp_path):
    def opened(fault="raises", at=3, **settings):
        kwargs = {"fault": fault, "at": at, "every": 4}
        config = Config(seed=0, num_env=2, vectorizer="sync", env_kwargs=kwargs, env_timeout=2)
        return closing(make_envs(Flaky, config.replace(log_path=tmp_path, **settings)))

    return opened


def until_failures(envs, count):
    envs.reset()
    shown = []
    while len(envs.failures.replaced) < count:
        shown.append(play(envs, 1))
    return [*shown, play(envs, 9)], envs.failures.replaced


@pytest.mark.parametrize("at", [0, 3])
@pytest.mark.parametrize("fault", ["diverges", "dies", "hangs"])
@pytest.mark.quick("diverges-0", "diverges-3", "dies-0", "hangs-3")
def test_every_kind_of_failure_gives_the_same_run(opened, fault, at):
    with opened("raises", at, env_restarts=9) as envs:
        expected, seeds = until_failures(envs, 1)
    assert all(seed % 4 == 0 for seed in seeds)
    assert {(x.length, x.reward) for _, episodes in expected for x in episodes} == {(6, 21)}
    vectorizer = "sync" if fault == "diverges" else "auto"
    with opened(fault, at, env_restarts=9, vectorizer=vectorizer) as envs:
        assert until_failures(envs, 1) == (expected, seeds)


@pytest.mark.parametrize(("fault", "at"), [("raises", 0), ("raises", 4), ("diverges", 5)])
def test_an_error_names_the_seed_and_a_command_that_reproduces_it(opened, capsys, fault, at):
    with opened(fault, at) as envs, pytest.raises(EnvError) as caught:
        until_failures(envs, 1)
    seed, command = re.search(r"the seed (\d+)\. To reproduce it: (.*)", str(caught.value)).groups()
    assert int(seed) % 4 == 0
    assert evaluate.main(shlex.split(command)[1:]) == 1
    said = capsys.readouterr().err
    assert f"(step {at} of its episode)" in said
    assert (f"broke on {seed}" if fault == "raises" else "NaN") in said
    assert evaluate.main([*shlex.split(command)[1:], '--env_kwargs={"at": 9}']) == 0


def test_the_command_repeats_the_actions_and_the_attributes(tmp_path, capsys):
    config = Config(seed=0, num_env=2, vectorizer="sync", env_kwargs={"fault": "none"})
    envs = make_envs(Faulty, config.replace(log_path=tmp_path))
    envs.reset()
    envs.step()
    envs.set_attr("fault", ["none", "raises"])
    envs.step()
    envs.time_steps["policy"].action["action"][:] = 1
    with pytest.raises(EnvError, match="Environment 1 raised"):
        envs.step()
    (record,) = (tmp_path / "failures").iterdir()
    assert evaluate.main([f"--replay={record}"]) == 1
    assert "(step 3 of its episode)" in capsys.readouterr().err
    assert evaluate.main([f"--replay={__file__}"]) == 2


def test_restarts_run_out(opened):
    with opened(env_restarts=2) as envs, pytest.raises(EnvError, match="raise `env_restarts`"):
        until_failures(envs, 3)
    assert len(envs.failures.replaced) == 2


def test_a_new_copy_gets_the_attributes_that_were_set(opened):
    with opened(env_restarts=9) as envs:
        envs.set_attr("bonus", [1, 2])
        envs.set_attr("pay", lambda t: 2.0 * t)
        shown, _ = until_failures(envs, 4)
    assert {(x.env, x.reward) for _, episodes in shown for x in episodes} == {(0, 48), (1, 54)}


def test_a_state_from_after_replacements_is_restored(opened):
    with opened(at=0, env_restarts=99) as original, opened(at=0, env_restarts=99) as copy:
        until_failures(original, 3)
        for _ in range(3):
            original.play_steps(7, original.step)
            assert copy.restore(archive.from_bytes(archive.to_bytes(original.state())))
            assert play(copy, 2) == play(original, 2)
            assert sorted(copy.failures.replaced) == sorted(original.failures.replaced)


def test_a_worker_that_is_lost_between_rollouts_takes_only_its_own_copies(opened):
    with opened("none", num_env=3, env_workers=2, vectorizer="process", env_restarts=2) as envs:
        envs.reset()
        envs.play_steps(2, envs.step)
        next(iter(envs.vectorizer._transport.processes.values())).kill()
        envs.state()
        envs.play_steps(3, envs.step)
        assert (len(envs.failures.replaced), envs.lengths.tolist()) == (2, [3, 3, 5])


def test_a_vector_environment_goes_past_its_failure_with_new_episodes():
    class Opaque(gymnasium.vector.SyncVectorEnv): ...

    envs = make_envs(Opaque([lambda: Flaky(every=1)]), Config(seed=0))
    envs.reset()
    state = envs.state()
    with pytest.raises(EnvError, match="ZeroDivisionError"):
        play(envs, 9)
    assert not envs.restore(envs.past_failure(state))
    envs.reset()
    np.testing.assert_array_equal(envs.state()["episodes"], state["episodes"] + 1)
    with pytest.raises(UsageError, match="`env_restarts` cannot"):
        make_envs(Opaque([Flaky]), Config(env_restarts=1))
