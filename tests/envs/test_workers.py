"""Worker processes: the same run as in-process, clear failures, and nothing left behind."""

import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from tests.envs import levels
from tests.envs.games import TurnChaos
from tests.envs.toys import Faulty, Walk, play
from tfppo import Config, EnvError, UsageError, make_envs
from tfppo.envs.vector import auto

CONFIG = Config(seed=0, num_env=3, env_workers=2, vectorizer="process")


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def run(env, steps=40, **settings):
    with closing(make_envs(env, CONFIG.replace(**settings))) as envs:
        envs.reset()
        return envs.config.vectorizer, play(envs, steps)


@pytest.mark.parametrize(
    "env", [lambda: Walk(remembers=True), TurnChaos, "mpe/simple_speaker_listener-v4"]
)
def test_workers_give_the_same_steps(env):
    _, (shown, episodes) = run(env, frame_stack=2)
    assert episodes
    assert (shown, episodes) == run(env, frame_stack=2, vectorizer="sync")[1]


def test_a_lambda_trains_the_same_after_tensorflow_has_run_and_workers_do_without_it():
    from tfppo import PPO

    def trained(vectorizer):
        settings = {"nsteps": 16, "noptepochs": 1, "eager": True, "progress": False}
        config = CONFIG.replace(vectorizer=vectorizer, info_keys="tensorflow", **settings)
        with PPO(lambda: Walk(), config) as agent:
            return agent.learn(96).policy.get_weights(), agent.collector.episodes[0].info

    (here, seen_here), (there, seen_there) = trained("sync"), trained("process")
    assert (seen_here, seen_there) == ({"tensorflow": 1}, {"tensorflow": 0})
    np.testing.assert_equal(here, there)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raises", r"(?s)raised an error.*toys\.py.*ZeroDivisionError: the simulator broke"),
        ("exits", "exited with status 7"),
        ("is killed", "died of signal 9"),
        ("stalls", "stalled.*`env_timeout`"),
    ],
)
def test_a_failure_has_an_index_and_a_cause_and_leaves_no_process(fault, cause):
    envs = make_envs(lambda: Faulty(fault), CONFIG.replace(env_timeout=2))
    envs.reset()
    pids = [process.pid for process in envs.vectorizer._transport.processes.values()]
    envs.time_steps["policy"].action["action"][2] = 1
    with pytest.raises(EnvError, match=cause) as caught:
        envs.step()
    assert str(caught.value).startswith(("Environment worker 1 (environment 2) ", "Environment 2 "))
    assert [alive(pid) for pid in pids] == [False, False]


def test_a_reset_starts_new_workers_after_a_failure():
    with closing(make_envs(lambda: Faulty("exits"), CONFIG.replace(env_workers=1))) as envs:
        envs.reset()
        envs.time_steps["policy"].action["action"][:] = 1
        with pytest.raises(EnvError):
            envs.step()
        envs.time_steps["policy"].action["action"][:] = 0
        envs.reset()
        envs.step()
        assert envs.time_steps["policy"].reward.tolist() == [1, 1, 1]


PARENT = """
import sys, gymnasium, tfppo
from tests.envs.toys import Faulty

class Mine(Faulty): ...

fault = "hangs in C" if sys.platform == "linux" else "stalls"
gymnasium.register("Mine-v0", "__main__:Mine", kwargs={"fault": fault})
envs = tfppo.make_envs("Mine-v0", tfppo.Config(num_env=2, env_workers=2, vectorizer="process"))
envs.reset()
envs.time_steps["policy"].action["action"][0] = 1
envs.step(wait=False)
print(*(process.pid for process in envs.vectorizer._transport.processes.values()), flush=True)
input()
"""


def test_no_worker_outlives_a_killed_parent_even_if_it_hangs():
    root, pipes = Path(__file__).parents[2], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PARENT], cwd=root, **pipes) as parent:
        pids = list(map(int, parent.stdout.readline().split()))
        assert [alive(pid) for pid in pids] == [True, True]
        os.kill(parent.pid, signal.SIGKILL)
    for _ in range(300):
        if not any(map(alive, pids)):
            return
        time.sleep(0.1)
    pytest.fail("a worker is still running")


def test_auto_gives_copies_that_wait_a_worker_each_and_the_run_is_the_same():
    def slow():
        return Walk(delay=0.005, remembers=True)

    with closing(make_envs(slow, Config(seed=0, num_env=3))) as envs:
        envs.reset()
        assert (envs.config.vectorizer, envs.config.env_workers) == ("process", 3)
        assert play(envs, 10) == run(slow, 10, vectorizer="sync")[1]


def test_a_worker_and_this_process_share_even_steps_and_the_run_is_the_same(monkeypatch):
    monkeypatch.setattr(auto, "step_times", lambda *_: np.full((9, 2), 0.01))
    expected = run(lambda: Walk(remembers=True), vectorizer="sync")[1]
    assert run(lambda: Walk(remembers=True), vectorizer="auto") == ("process", expected)
    monkeypatch.setattr(auto, "_WORTH_SECONDS", 60)
    assert run(lambda: Walk(remembers=True), vectorizer="auto") == ("sync", expected)


TIMES = {
    "fast, once put aside": ([(1e-5, 1e-5)] * 23 + [(0.1, 1e-5)], False),
    "slow and even": ([(0.02, 0.02), (0.022, 0.021), (0.019, 0.019)], False),
    "one long wait": ([(0.3, 1e-4)], True),
    "sometimes waits": ([(1e-5, 1e-5)] * 21 + [(0.05, 1e-5)] * 3, True),
    "computes unevenly": ([(0.002, 0.002), (0.04, 0.04)] * 4, True),
}


@pytest.mark.parametrize("case", TIMES)
def test_auto_notices_steps_that_wait_or_vary(case):
    times, expected = TIMES[case]
    assert auto.is_uneven(np.array(times)) == expected


@pytest.mark.parametrize(("free", "expected"), [(1.3, False), (1.95, True)])
def test_auto_needs_free_cores_for_short_steps_that_compute(monkeypatch, free, expected):
    monkeypatch.setattr(auto, "_free_cores", lambda _: free)
    assert auto.workers_pay(np.full((9, 2), 1e-4), 8, 2, asked=False) == expected


def test_auto_stays_in_process_where_workers_would_differ_or_fail():
    ids, lock, here = itertools.count(), threading.Lock(), os.getpid()

    def numbered():
        return Walk(delay=0.002 + 1e-9 * next(ids))

    def locked():
        return lock and Walk(delay=0.002)

    def only_here():
        assert os.getpid() == here
        return Walk(delay=0.002)

    for env in (numbered, locked, only_here, levels.Counted):
        assert run(env, 1, vectorizer="auto")[0] == "sync"
    with pytest.raises(UsageError, match=r"cannot be sent.*`vectorizer='sync'`"):
        run(locked)


@pytest.mark.parametrize("vectorizer", ["auto", "process"])
@pytest.mark.quick("auto")
def test_workers_see_the_variables_of_modules_classes_and_closures(vectorizer, monkeypatch):
    tip = 0

    class Tipped(levels.Levelled):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + tip, *rest

    def rewards():
        with envs.playing():
            envs.step()
        return envs.time_steps["policy"].reward.tolist()

    monkeypatch.setattr(levels, "LEVEL", 1)
    with closing(make_envs(Tipped, CONFIG.replace(vectorizer=vectorizer))) as envs:
        envs.reset()
        assert (envs.config.vectorizer, rewards()) == ("process", [1] * 3)
        monkeypatch.setattr(levels, "LEVEL", 2)
        monkeypatch.setattr(levels.Levelled, "scale", 3)
        monkeypatch.setitem(levels.BONUS, "step", 10)
        tip = 100
        assert rewards() == [3 * 2 + 10 + 100] * 3
