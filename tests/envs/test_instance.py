"""`PPO` in an environment that is open already."""

import copy

import gymnasium
import numpy as np
import pytest

import tfppo
from tests.envs.games import Duel, Scripted
from tests.playground import Walk, bare, weights


class Owned(Walk):
    """Pays its `level`, and refuses a step after its end."""

    def __init__(self):
        super().__init__()
        self.level, self.closed = 1.0, False

    def step(self, action):
        assert self.steps < 7
        observation, _, *rest = super().step(action)
        return observation, self.level, *rest

    def close(self):
        self.closed = True


def test_an_instance_gives_its_factorys_run_through_evaluating_saving_and_loading(tmp_path):
    expected = tfppo.PPO(Owned, bare(num_env=1, num_timesteps=36)).learn()
    env, other = Owned(), Owned()
    with tfppo.PPO(env, bare(num_env=1, num_timesteps=36, eval_interval=1)) as agent:
        agent.learn(12)
        other.level = 3.0
        assert agent.evaluate(2, env=env).mean_return == 7
        assert agent.evaluate(2, env=other).mean_return == 21
        agent.learn(12).save(tmp_path / "agent")
    with tfppo.PPO.load(tmp_path / "agent", Owned()) as agent:
        np.testing.assert_equal(weights(agent.learn()), weights(expected))
    assert not (env.closed or other.closed or "reset" in vars(env) | vars(other))
    with pytest.raises(tfppo.UsageError, match="no environment"):
        tfppo.PPO.load(tmp_path / "agent").learn()


def test_the_caller_may_change_and_play_it_between_rollouts():
    agent = tfppo.PPO(env := Owned(), bare(num_env=1)).learn(12)
    env.level = 2.0
    copy.deepcopy(env).reset()
    assert agent.evaluate(1).mean_return == 14
    agent.learn(12)
    assert [each.reward for each in agent.collector.episodes] == [5 + 2 * 2, 14]
    env.reset()
    while not env.step(0)[2]:
        pass
    agent.learn(12)
    assert [(each.length, each.reward) for each in agent.collector.episodes] == [(7, 14)]


def test_a_run_of_several_copies_goes_on_in_an_instance_with_as_many_rows(tmp_path):
    config = bare(env_kwargs={"sutton_barto_reward": True})
    tfppo.PPO("CartPole-v1", config).learn(24).save(tmp_path / "agent")
    with pytest.warns(UserWarning, match="fresh episodes"):
        agent = tfppo.PPO.load(tmp_path / "agent", gymnasium.make("CartPole-v1"))
    assert (agent.learn(1).timesteps, agent.envs.recipe.label) == (48, "CartPole-v1")


@pytest.mark.parametrize("game", [Scripted, Duel])
def test_a_game_is_one_copy_whatever_the_preset_has(game):
    envs, usual = tfppo.make_envs(game()), tfppo.make_envs(game, tfppo.Config(vectorizer="sync"))
    assert (envs.num_env, envs.specs) == (1, usual.specs)
    assert envs.config.nsteps == usual.config.nsteps * usual.num_env


@pytest.mark.parametrize(
    "setting",
    [{"num_env": 2}, {"vectorizer": "process"}, {"env_kwargs": {"size": 3}}, {"input_keys": "x"}],
)
def test_a_refusal_names_the_setting_and_leaves_it_open(setting):
    with pytest.raises(tfppo.UsageError, match=min(setting)):
        tfppo.make_envs(env := Owned(), tfppo.Config(**setting))
    assert not env.closed
