"""MiniGrid's missions reach the network."""

import gymnasium
import numpy as np
import pytest

import tfppo
from tfppo.envs import missions
from tfppo.envs.spec import Spec

WORDS = """go to the a pick up open put next then after you and on your left right in front of
behind red green blue purple yellow grey ball key box door object get fetch must near goal square"""


def test_words_and_their_order_are_told_apart():
    alone = missions.encode(WORDS.split())
    assert len(set(alone.argmax(axis=1))) == len(alone)
    one, other = missions.encode(["red ball next to blue key", "blue ball next to red key"])
    assert (one != other).any()
    np.testing.assert_equal(missions.encode(one), one)


@pytest.mark.parametrize("env", ["MiniGrid-Fetch-5x5-N2-v0", "BabyAI-GoToLocal-v0"])
def test_a_mission_that_varies_is_an_input(env):
    envs = tfppo.make_envs(env, tfppo.Config(num_env=4, seed=0, vectorizer="sync"))
    envs.reset()
    seen = envs.time_steps["policy"].inputs["observation_mission"]
    np.testing.assert_equal(seen, missions.encode(envs.get_attr("mission")))
    assert len(np.unique(seen, axis=0)) > 1
    assert Spec.from_json(envs.spec.to_json()).difference(envs.spec) is None
    assert envs.spec.wrappers == ("tfppo.envs.missions.encode",)


@pytest.mark.parametrize(
    ("env", "settings"),
    [("MiniGrid-DoorKey-5x5-v0", {}), ("MiniGrid-Fetch-5x5-N2-v0", {"drop_inputs": "mission"})],
)
def test_one_that_never_varies_or_is_dropped_is_not(env, settings):
    envs = tfppo.make_envs(env, tfppo.Config(num_env=1, **settings))
    assert set(envs.spec.inputs) == {"observation_direction", "observation_image"}


def test_a_wrapped_vector_environment_shows_each_copys_own():
    ready = gymnasium.make_vec("minigrid:MiniGrid-Fetch-5x5-N2-v0", 3, "sync")
    envs = tfppo.make_envs(gymnasium.vector.VectorWrapper(ready), tfppo.Config(seed=0))
    envs.reset()
    seen = envs.time_steps["policy"].inputs["observation_mission"]
    np.testing.assert_equal(seen, missions.encode(envs.get_attr("mission")))


def test_act_takes_the_sentence():
    config = tfppo.Config(num_env=1, seed=0, eager=True)
    agent = tfppo.PPO("MiniGrid-Fetch-5x5-N2-v0", config)
    observation, _ = gymnasium.make("MiniGrid-Fetch-5x5-N2-v0").reset(seed=0)
    encoded = observation | {"mission": missions.encode(observation["mission"])}
    assert agent.act([observation])[0] == agent.act([encoded])[0]


def test_the_mission_chooses_what_a_cell_means_and_the_export_agrees(tmp_path):
    config = tfppo.Config(num_env=2, nsteps=8, seed=0, vectorizer="sync", policy_gain=1)
    agent = tfppo.PPO("BabyAI-GoToLocal-v0", config.replace(progress=False)).learn(1)
    (cells,) = agent.policy.experts[0].actor.encoder.cells.values()
    grid = np.ones((2, 7, 7, 36), "f4")
    features = cells(grid, np.eye(2, 32, dtype="f4")).numpy()
    assert features.shape == (2, 7, 7, 8) and not np.allclose(*features)
    np.testing.assert_allclose(features, np.broadcast_to(features[:, :1, :1], features.shape), 1e-5)
    agent.export(tmp_path / "export")  # It checks itself against the policy.
    with pytest.raises(tfppo.UsageError, match="`cell_size` needs"):
        tfppo.PPO("CartPole-v1", config.replace(cell_size=4))
