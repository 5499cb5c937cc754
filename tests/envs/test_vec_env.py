"""A envs's checks, seeds and replay."""

import numpy as np
import pytest

from tests.envs.games import Duel, ParallelChaos, TurnChaos
from tests.envs.toys import Counter, Faulty, Masked, Walk, play
from tfppo import Config, EnvError, make_envs

SYNC = Config(seed=0, num_env=3, vectorizer="sync")


def started(env, **settings):
    envs = make_envs(env, SYNC.replace(**settings))
    envs.reset()
    return envs


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward", r"returned NaN in its reward at step 5 \(step 5 of its episode\)"),
        ("observation", "returned NaN in its observation at step 5"),
        ("final observation", "returned infinity in its observation at step 5"),
        ("extra", r"returned NaN in its info\['cost'\] at step 5"),
        ("shape", "gave no observation of the declared shape"),
        ("no reward", "gave None as its reward"),
        ("late mask", r"has an action_mask .* none in that of reset\(\)"),
    ],
)
def test_a_fault_names_its_environment_and_field(fault, message):
    envs = started(lambda: Faulty(fault), extra_keys="cost")
    for _ in range(4):
        envs.step()
    envs.time_steps["policy"].action["action"][2] = 1
    with pytest.raises(EnvError, match=f"^Environment 2 {message}"):
        envs.step()


@pytest.mark.parametrize("source", ["observation", "info", "method"])
@pytest.mark.parametrize("vector", [False, True])
def test_a_mask_is_found_without_a_flag(source, vector):
    from gymnasium.vector import SyncVectorEnv, VectorWrapper

    copies = [lambda: Masked(source)] * 3
    envs = started(VectorWrapper(SyncVectorEnv(copies)) if vector else copies[0])
    assert (envs.spec.mask_source, list(envs.spec.inputs)) == (source, ["observation"])
    assert len(play(envs, 10)[1]) == 6  # The environment asserts that each action is legal.


def test_no_legal_action_names_the_environment_and_the_agent():
    with pytest.raises(EnvError, match="Environment 0 must act but has no legal action at step 2"):
        play(started(lambda: Masked("info", stuck=2)), 3)
    with pytest.raises(EnvError, match="Environment 0, agent B, must act but has no legal action"):
        play(started(lambda: Duel(stuck=True)), 1)


def test_neighbouring_seeds_ranks_and_copies_share_no_episode():
    def starts(seed, rank):
        envs = make_envs(Walk, SYNC.replace(seed=seed), rank=rank)
        for _ in range(5):
            envs.reset()
            yield from envs.time_steps["policy"].inputs["observation"][:, 0].tolist()

    every = [x for seed in range(3) for rank in range(2) for x in starts(seed, rank)]
    assert len(set(every)) == len(every) == 90
    assert list(starts(0, 0)) == every[:15]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Walk, {"frame_stack": 3}),
        (lambda: Counter(1500, "truncated"), {"num_env": 1}),
        ("Pendulum-v1", {}),
        (ParallelChaos, {"team_reward": True}),
        (TurnChaos, {"frame_stack": 2}),
        ("classic/tictactoe-v3", {}),
    ],
)
def test_a_new_vec_env_goes_on_exactly_from_a_saved_state(env, settings):
    original, copy = started(env, **settings), make_envs(env, SYNC.replace(**settings))
    play(original, 1100 if settings.get("num_env") else 37)
    assert copy.restore(original.state())
    assert copy.state()["actions"].size == original.state()["actions"].size
    assert play(copy, 210, seed=1) == play(original, 210, seed=1)


def test_an_episode_that_goes_differently_is_not_taken_for_restored():
    original, copy = (started(lambda: Walk(remembers=True)) for _ in range(2))
    play(original, 37)
    state = original.state()
    assert not copy.restore(state)
    copy.reset()
    np.testing.assert_array_equal(copy.state()["episodes"], state["episodes"] + 1)
