"""What is wrong with an environment is said where it happens, in every vectorizer."""

import functools
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfppo
from tests.playground import Walk, tiny


class Slips(gymnasium.Env):
    """Gives `wrong` as the third observation of an episode, and otherwise a good one."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, wrong):
        self.observation_space, self.wrong = space, wrong
        self.good = np.zeros(space.shape, space.dtype)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.good, {}

    def step(self, action):
        self.steps += 1
        return self.wrong if self.steps == 3 else self.good, 0.0, False, False, {}


SLIPS = {
    r"shape \(\), not \(4,\)": (spaces.Box(-1, 1, (4,)), 0.5),
    r"7 in its observation, outside Discrete\(5\)": (spaces.Discrete(5), 7),
    r"0\.7, which is no int": (spaces.Box(0, 9, (1,), np.int64), [0.7]),
    r"NaN in its observation": (spaces.Box(-1, 1, (2,)), [0, np.nan]),
}


def play(envs, steps):
    envs.reset()
    return [episode for _ in range(steps) for episode in envs.step()]


@pytest.mark.parametrize(
    ("problem", "how"),
    [*itertools.product(SLIPS, ["sync", "ready"]), (r"0\.7, which is no int", "process")],
)
def test_a_wrong_observation_names_the_copy_the_step_and_the_input(problem, how):
    make = functools.partial(Slips, *SLIPS[problem])
    if how == "ready":
        envs = tfppo.make_envs(gymnasium.vector.SyncVectorEnv([make] * 2), tiny())
    else:
        envs = tfppo.make_envs(make, tiny(vectorizer=how, env_workers=1))
    with pytest.raises(tfppo.EnvError, match=problem) as caught:
        play(envs, 5)
    envs.close()
    assert all(part in str(caught.value) for part in ("Environment 0", "step 3", "observation"))


@pytest.mark.parametrize("problem", SLIPS)
def test_act_refuses_the_same(problem):
    agent = tfppo.PPO(functools.partial(Slips, *SLIPS[problem]), tiny())
    with pytest.raises(tfppo.UsageError, match="observation"):
        agent.act([SLIPS[problem][1]])


def test_a_box_far_out_of_bounds_is_one_warning():
    envs = tfppo.make_envs(functools.partial(Slips, spaces.Box(-1, 1, (1,)), [90]), tiny())
    with pytest.warns(UserWarning, match="gave 90 in its observation") as caught:
        play(envs, 5)
    assert len(caught) == 1


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper])
def test_copies_of_one_instance_are_refused(wrap):
    env = Walk()
    with pytest.raises(tfppo.UsageError, match=r"same|one instance"):
        tfppo.make_envs(lambda: wrap(env), tiny())


class OldStep(Walk):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class OldReset(Walk):
    def reset(self):
        return np.zeros(2, "f4")


class NoInfo(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], None


@pytest.mark.parametrize(
    ("env", "fix"), [(OldStep, "truncated"), (OldReset, "seed"), (NoInfo, r"Return \{\}")]
)
def test_the_old_api_is_explained(env, fix):
    with pytest.raises(tfppo.Error, match=fix):
        play(tfppo.make_envs(env, tiny()), 1)


def three_steps():
    return gymnasium.wrappers.TimeLimit(Walk(), 3)


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_a_ready_vector_environment_gives_true_lengths(mode):
    vector = gymnasium.vector.AsyncVectorEnv(
        [three_steps], shared_memory=False, autoreset_mode=mode, context="spawn"
    )
    envs = tfppo.make_envs(vector, tfppo.Config(seed=0))
    assert [episode.length for episode in play(envs, 12)][:3] == [3, 3, 3]
    envs.close()


def test_an_error_about_a_large_space_is_short():
    space = spaces.Dict({f"key{i}": spaces.Box(-np.arange(1.0, 50), 1) for i in range(50)})
    large = type(
        "Large", (Walk,), {"action_space": spaces.Dict(space.spaces | {"x": spaces.Text(3)})}
    )
    with pytest.raises(tfppo.UsageError) as caught:
        tfppo.make_envs(large, tiny())
    assert len(str(caught.value)) < 400
