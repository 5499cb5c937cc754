"""Whatever an environment had at a checkpoint, it has again afterwards."""

import collections
from contextlib import closing

import gymnasium
import numpy as np
import pytest

from tests.envs.games import ParallelChaos, TurnChaos
from tests.envs.toys import Counter, Walk, play
from tfppo import Config, UsageError, make_envs
from tfppo.storage import archive

SYNC = Config(seed=0, num_env=3, vectorizer="sync")


class Wind:
    def __init__(self):
        self.rng, self.gusts = np.random.default_rng(0), np.zeros(2, np.float32)


class Stubborn(Walk):
    """Keeps many things from one episode to the next."""

    def __init__(self, drift=0.0):
        super().__init__(remembers=True)
        self.wind, self.recent, self.drift = Wind(), collections.deque([0], maxlen=5), drift
        self.gusts, self.total, self.pay = self.wind.gusts, np.float32(0), abs

    def step(self, action):
        place, reward, *rest = super().step(action)
        self.wind.gusts += self.wind.rng.normal(size=2)
        self.recent.append(int(action))
        self.total += np.float32(0.1)
        seen = place + self.gusts + sum(self.recent) + self.total + self.drift
        return seen, self.pay(reward), *rest

    def blow(self, drift):
        self.drift = drift


class Secretive(Walk):
    """Counts its resets where no checkpoint looks."""

    def __init__(self):
        super().__init__()
        self.numbers = iter(range(1000))

    def reset(self, **keywords):
        place, info = super().reset(**keywords)
        place += next(self.numbers)
        return place, info


def started(env, **settings):
    envs = make_envs(env, SYNC.replace(**settings))
    envs.reset()
    return envs


def stored(envs):
    return archive.from_bytes(archive.to_bytes(envs.state()))


CASES = {
    "stacked": (Walk, {"frame_stack": 3}),
    "long": (lambda: Counter(1500, "truncated"), {"num_env": 1}),
    "box actions": ("Pendulum-v1", {}),
    "parallel": (ParallelChaos, {"team_reward": True}),
    "turns": (TurnChaos, {"frame_stack": 2}),
    "board": ("classic/tictactoe-v3", {}),
    "memories": (Stubborn, {}),
    "memories in workers": (Stubborn, {"vectorizer": "process", "env_workers": 1}),
    "seeded once": ("CartPole-v1", {"reseed_episodes": False}),
    "minatar": ("MinAtar/Breakout-v1", {"num_env": 16}),
}


@pytest.mark.parametrize("case", CASES)
def test_new_copies_go_on_exactly_from_a_saved_state(case):
    env, settings = CASES[case]
    original, copy = started(env, **settings), make_envs(env, SYNC.replace(**settings))
    with closing(original), closing(copy):
        play(original, 1100 if case == "long" else 57)
        assert copy.restore(stored(original))
        np.testing.assert_equal(stored(copy)["carried"], stored(original)["carried"])
        assert copy.state()["actions"].size == original.state()["actions"].size
        assert play(copy, 210, seed=1) == play(original, 210, seed=1)


def test_the_same_copies_return_to_an_earlier_state():
    envs = started(Stubborn)
    play(envs, 40)
    state, expected = envs.state(), play(envs, 40)
    assert envs.restore(state)
    assert play(envs, 40) == expected


def test_what_the_environment_never_changed_is_not_restored():
    original, copy = started(Stubborn), make_envs(lambda: Stubborn(drift=2.0), SYNC)
    play(original, 40)
    copy.restore(stored(original))
    assert copy.get_attr("drift") == (2, 2, 2)


def test_a_ready_vector_environment_with_processes_goes_on_exactly():
    def opened():
        ready = gymnasium.vector.AsyncVectorEnv([Walk] * 2, context="spawn")
        return closing(make_envs(ready, Config(seed=0)))

    with opened() as original, opened() as copy:
        original.reset()
        for steps in (9, 7, 5):
            play(original, steps)
            original.set_attr("resets", steps)
            assert copy.restore(stored(original))
            assert play(copy, 30) == play(original, 30)
        with pytest.raises(UsageError, match="no attribute gravty"):
            original.set_attr("gravty", 1)


def test_an_episode_that_goes_differently_is_not_taken_for_restored():
    original, copy = started(Secretive), started(Secretive)
    play(original, 37)
    state = original.state()
    assert not copy.restore(state)
    copy.reset()
    np.testing.assert_array_equal(copy.state()["episodes"], state["episodes"] + 1)


@pytest.mark.parametrize("steps_before", [0, 20])
def test_what_a_call_changed_is_restored(steps_before):
    original, copy = make_envs(Stubborn, SYNC), make_envs(Stubborn, SYNC)
    if steps_before:
        original.reset()
        play(original, steps_before)
    original.call("blow", 3.0)
    if not steps_before:
        original.reset()
    play(original, 2)
    assert copy.restore(stored(original))
    assert play(copy, 40) == play(original, 40)


def test_a_misspelt_attribute_is_refused():
    with pytest.raises(UsageError, match=r"no attribute gravty\. Did you mean gravity"):
        make_envs("CartPole-v1", SYNC).set_attr("gravty", 1)


def test_a_value_that_cannot_be_stored_must_be_given_again():
    original, copy = started(Stubborn), make_envs(Stubborn, SYNC)
    original.set_attr("pay", np.square, evaluation=True)
    play(original, 40)
    assert copy.restore(stored(original))
    for use in (copy.reset, copy.playing().__enter__, lambda: copy.attributes.for_evaluation):
        with pytest.raises(UsageError, match=r"set_attr\('pay', \.\.\.\) again"):
            use()
    assert stored(copy)["attributes"]["unstored"] == ["pay"]
    copy.set_attr("pay", np.square)
    with copy.playing():
        assert play(copy, 40) == play(original, 40)
