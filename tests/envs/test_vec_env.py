"""The checks and seeds of a `VecEnv`."""

import pytest

from tests.envs.games import Duel
from tests.envs.toys import Faulty, Masked, Walk, play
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
