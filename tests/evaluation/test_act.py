"""`PPO.act`."""

import functools

import numpy as np
import pytest
from gymnasium import spaces

import tfppo
from tests.networks.tasks import Duel, Noise, assert_same, batch, box, named, tiny

ACTIONS = spaces.Dict([("move", spaces.Discrete(3, start=-1)), ("gun", spaces.Discrete(2))])
MASKED = functools.partial(Noise, spaces.Dict(a=box(2), b=box(1)), ACTIONS, "observation")
X = {"a": np.zeros((2, 2)), "b": np.zeros((2, 1)), "action_mask": np.ones((2, 5))}


@pytest.fixture(scope="module")
def agent():
    return tiny(MASKED, network="lstm", eager=False)


@pytest.mark.parametrize(
    "mask",
    [
        np.array([[0, 0, 1, 1, 0], [7, 0, 0, 0, 1]]),
        [[0, 0, 1, 1, 0], [1, 0, 0, 0, 1]],
        {"gun": np.eye(2), "move": np.eye(3)[[2, 0]]},
        (np.eye(3)[[2, 0]], np.eye(2)),
        [{"gun": [1, 0], "move": [0, 0, 1]}, {"gun": [0, 1], "move": [1, 0, 0]}],
    ],
    ids=["flat", "lists", "by key", "by head", "rows by key"],
)
def test_a_mask_in_any_form(agent, mask):
    for action, _ in agent.act(X, None, mask, False), agent.act(X | {"action_mask": mask}):
        assert (action["move"].tolist(), action["gun"].tolist()) == ([1, -1], [0, 1])


def test_a_list_of_observations_is_a_batch(agent):
    rows = [MASKED().reset(seed=seed)[0] for seed in range(6)]
    by_rows, by_leaves = agent.act(rows), agent.act(batch(MASKED(), 6)[0])
    assert_same(named(by_rows, "result"), named(by_leaves, "result"))


def test_zeroing_a_rows_state_restarts_that_row(agent):
    _, once = agent.act(X)
    observed = X | {"a": np.ones((2, 2)), "b": np.ones((2, 1))}
    _, seen = agent.act(observed)
    _, later = agent.act(X, [part * [[0], [1]] for part in seen])
    np.testing.assert_allclose(later[0][0], once[0][0])
    assert not np.allclose(later[0][1], once[0][1])


def test_sampling_varies_stays_in_the_space_and_has_no_state():
    space = box(2, low=0, high=0.1, dtype=np.float64)
    agent = tiny(functools.partial(Noise, box(1), space), eager=False)
    (first, state), (second, _) = (agent.act(np.zeros((50, 1)), deterministic=False) for _ in "ab")
    assert state is None
    assert not np.array_equal(first, second)
    assert all(map(space.contains, first))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ({"a": np.zeros(2), "b": np.zeros(1)},),
            r"takes a batch: observation_a must be \[batch, 2",
        ),
        (({"a": X["a"]},), "found no observation_b"),
        ((X | {"b": np.zeros((3, 1))},), "same number of rows"),
        ((X | {"b": np.full((2, 1), np.nan)},), "NaN or infinity in observation_b"),
        ((X, [np.zeros((1, 8))]), "state must be None or"),
        ((X, None, np.ones(5)), "mask must be a batch"),
        ((X, None, np.ones((2, 4))), "has 4 entries"),
        ((X, None, [[1] * 5, [1, 1, 1, 0, 0]]), "Row 1 .* no legal action"),
    ],
)
def test_mistakes_are_named(agent, arguments, message):
    with pytest.raises(tfppo.UsageError, match=message):
        agent.act(*arguments)


@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_a_policy_that_was_trained_with_masks_asks_for_one(source):
    agent = tiny(functools.partial(Noise, box(1), spaces.Discrete(3), source))
    with pytest.raises(tfppo.UsageError, match=r"Pass action_mask=, of shape \[2, 3\]"):
        agent.act(np.zeros((2, 1)))
    assert agent.act(np.zeros((2, 1)), action_mask=np.eye(3)[[2, 1]])[0].tolist() == [2, 1]


def test_a_game_must_say_who_acts():
    with pytest.raises(tfppo.UsageError, match="small"):
        tiny(Duel).act(np.zeros((1, 2)))
