"""Gymnasium's normalisers give way to tfppo's, and the spec lists what an export's caller needs."""

import functools
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import tfppo
from tests.envs.toys import Copied, Counter, Doubled, PlusOne

OFF = tfppo.Config(seed=0, normalize_observations=False, normalize_rewards=False)


def plain():
    return Copied(Counter(20, "truncated"))


def normalized():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(plain()))


def clipped(bound=10):
    """As in CleanRL."""
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(plain()))
    space = gymnasium.spaces.Box(-bound, bound, (1,))
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -bound, bound), space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda x: np.clip(x, -10, 10))


def vector():
    env = wrappers.vector.NormalizeObservation(SyncVectorEnv([plain]))
    return wrappers.vector.ClipReward(wrappers.vector.NormalizeReward(env), -10, 10)


SOURCES = {
    "factory": lambda: (normalized, {}),
    "clipped": lambda: (clipped, {}),
    "setting": lambda: (
        plain,
        {"wrappers": [wrappers.NormalizeObservation, wrappers.NormalizeReward]},
    ),
    "ready copies": lambda: (SyncVectorEnv([normalized]), {}),
    "ready vector": lambda: (vector(), {}),
}


@pytest.mark.parametrize("source", SOURCES)
def test_tfppos_normalisers_take_the_place_of_gymnasiums(source):
    env, settings = SOURCES[source]()
    for _ in range(2):  # A ready environment may serve again.
        envs = tfppo.make_envs(env, OFF.replace(num_env=1, **settings))
        assert (envs.config.normalize_observations, envs.config.normalize_rewards) == (True, True)
        assert envs.spec.wrappers == ("Copied",)
        envs.reset()
        episodes = [episode for _ in range(20) for episode in envs.step()]
        assert [episode.reward for episode in episodes] == [sum(range(21))]
        assert envs.time_steps["policy"].final["observation"].item() == 20


def test_scores_are_in_the_environments_units():
    config = OFF.replace(num_env=1, nsteps=20, noptepochs=1, eager=True, progress=False)
    agent = tfppo.PPO(clipped, config).learn(20)
    assert agent.history[0]["eprewmean"] == agent.evaluate(1).mean_return == sum(range(21))


def frozen():
    env = wrappers.NormalizeObservation(plain())
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(("env", "replace"), [(frozen, True), (normalized, False)])
def test_a_frozen_normaliser_stays_and_so_does_that_of_a_stored_run(env, replace):
    envs = tfppo.make_envs(env, OFF.replace(replace_normalizers=replace))
    assert not envs.config.normalize_observations
    assert envs.spec.wrappers == ("Copied", "NormalizeObservation")


@pytest.mark.parametrize(
    ("env", "problem"),
    [
        (lambda: PlusOne(normalized()), "NormalizeReward.*PlusOne builds on it"),
        (functools.partial(clipped, 5), "NormalizeObservation.*TransformObservation builds on it"),
    ],
)
def test_a_normaliser_that_another_wrapper_builds_on_is_refused(env, problem):
    with pytest.raises(tfppo.UsageError, match=problem):
        tfppo.make_envs(env, OFF)


class Shifted(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(1 - action)


def layered():
    env = Doubled(Shifted(wrappers.TimeLimit(Counter(), 3)))
    return wrappers.FrameStackObservation(wrappers.TimeAwareObservation(env), 2)


LISTED = ("Shifted", "TimeAwareObservation", "FrameStackObservation")


def test_every_wrapper_that_may_change_observations_or_actions_is_listed():
    assert tfppo.make_envs(layered, OFF).spec.wrappers == LISTED
    assert tfppo.make_envs("CartPole-v1", OFF).spec.wrappers == ()
    assert tfppo.make_envs("classic/tictactoe-v3", OFF.replace(num_env=1)).spec.wrappers == ()
    ready = wrappers.vector.FlattenObservation(SyncVectorEnv([layered]))
    assert tfppo.make_envs(ready, OFF).spec.wrappers == (*LISTED, "FlattenObservation")


def test_the_wrappers_in_other_processes_are_listed_and_a_normaliser_there_is_refused():
    with closing(AsyncVectorEnv([layered], context="spawn")) as ready:
        assert set(tfppo.make_envs(ready, OFF).spec.wrappers) - {"Doubled"} == set(LISTED)
    ready = AsyncVectorEnv([normalized], context="spawn")
    with closing(ready), pytest.raises(tfppo.UsageError, match="inside an AsyncVectorEnv"):
        tfppo.make_envs(ready, OFF)
