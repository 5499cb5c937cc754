"""Tasks whose best return is 1 are learned to 90% of the way there from random play."""

import functools

import numpy as np
import pytest
from gymnasium import spaces

import tfppo
from tests.networks.tasks import Quiz, Recall, box


def near(action, target):
    return 1 - np.abs(action - target).mean()


ACTIONS = {
    "Discrete": (spaces.Discrete(3, start=-1), lambda cue, a: a == 2 * cue - 1),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 4]), lambda cue, a: np.mean(a == [cue, 3 - cue])),
    "MultiBinary": (spaces.MultiBinary([2, 3]), lambda cue, a: np.mean(a == [[cue], [1 - cue]])),
    "Box": (box(2, low=0, high=5), lambda cue, a: near(a, [1 + 3 * cue, 2])),
    "hybrid": (
        spaces.Dict(fire=spaces.Discrete(2), aim=spaces.Tuple([box(1), box(1)])),
        lambda cue, a: (a["fire"] == cue) / 2 + near(np.ravel(a["aim"]), [cue - 0.5, 0.5]) / 2,
    ),
}


def learned(make, steps, **settings):
    """The deterministic return after `steps`."""
    quick = {
        "num_env": 8,
        "nsteps": 16,
        "nminibatches": 2,
        "noptepochs": 4,
        "lr": "lambda f: 0.01*f",
    }
    quick |= {"num_hidden": 16, "xla": False, "recompute_advantages": False, "vectorizer": "sync"}
    agent = tfppo.PPO(make, tfppo.Config(seed=0, progress=False, **quick | settings))
    return agent.learn(steps).evaluate(100).mean_return


def bar(make):
    env, returns = make(), []
    env.action_space.seed(0)
    for seed in range(500):
        env.reset(seed=seed)
        returns.append(env.step(env.action_space.sample())[1])
    return 1 - 0.1 * (1 - np.mean(returns))


@pytest.mark.parametrize("kind", ACTIONS)
@pytest.mark.quick("hybrid")
def test_each_kind_of_action(kind):
    make = functools.partial(Quiz, *ACTIONS[kind])
    assert learned(make, 6000, ratio_groups="kind") >= bar(make)


@pytest.mark.parametrize(
    "settings",
    [
        {"network": "lstm", "value_network": "shared", "num_layers": 1},
        {"network": "gru", "memory_layers": 2, "chunk_length": 8},
    ],
    ids=["lstm", "stacked gru in chunks"],
)
@pytest.mark.quick("lstm")
def test_memory_with_masks(settings):
    assert learned(Recall, 6000, nlstm=16, **settings) >= 0.95


def test_an_mlp_fails_the_memory_task():
    assert learned(Recall, 6000) < 0.7


def test_an_image():
    def show(cue, rng):
        image = rng.integers(64, size=(3, 12, 12), dtype=np.uint8)
        image[:, rng.integers(12), 6 * cue : 6 * cue + 6] = 255
        return image

    pictures = box(3, 12, 12, low=0, high=255, dtype=np.uint8)
    make = functools.partial(Quiz, spaces.Discrete(2), lambda cue, a: a == cue, pictures, show)
    assert learned(make, 2000, lr=1e-3) >= 0.95


def test_experts_with_opposite_behaviour():
    """Without hidden layers, no single network can compute this exclusive or."""

    def show(cue, rng):
        task = rng.integers(2)
        return np.array([task, cue ^ task], np.float32)

    make = functools.partial(Quiz, spaces.Discrete(2), lambda cue, a: a == cue, box(2), show)
    assert learned(make, 3000, num_layers=0, num_experts=2, xla=None) >= 0.95


def test_an_entry_of_info_reaches_the_network():
    blind = functools.partial(Quiz, spaces.Discrete(2), lambda cue, a: a == cue, show=lambda *_: 0)
    assert learned(blind, 2000, input_keys="cue") >= 0.95
