"""Simulators that open only once or use global generators, and reaching the copies."""

import random

import numpy as np
import pytest

import tfppo
from tests.playground import STEPS, Walk, assert_same_agents, bare, tiny

pytestmark = pytest.mark.usefixtures("empty_exports")


class Licensed(Walk):
    """There is one licence."""

    is_open = False

    def __init__(self):
        if Licensed.is_open:
            raise RuntimeError("The licence is in use.")
        super().__init__()
        Licensed.is_open = True

    def close(self):
        Licensed.is_open = False


def test_a_simulator_that_opens_once_trains_is_evaluated_and_resumes(tmp_path):
    config = tfppo.Config(**{k: v for k, v in tiny().given.items() if k != "num_env"})
    config = config.replace(num_timesteps=36, eval_interval=1, eval_episodes=2)

    def run(steps, **settings):
        with tfppo.PPO(Licensed, config.replace(**settings)) as agent:
            assert agent.learn(steps).evaluate(3).mean_return == 7
        return agent

    with pytest.warns(UserWarning, match="licence is in use.*one copy"):
        whole = run(36, eval_interval=0)
        run(12, log_path=tmp_path)
    resumed = run(24, log_path=tmp_path, resume=True)
    assert resumed.history[-1]["eval_eprewmean"] == 7
    assert_same_agents(resumed, whole)


def test_single_instance_opens_one_copy_and_keeps_the_presets_rows():
    envs = tfppo.make_envs(Licensed, tfppo.Config(single_instance=True))
    envs.close()
    assert (envs.num_env, envs.config.nsteps) == (1, 8 * 128)
    with pytest.raises(tfppo.UsageError, match="allows one copy"):
        tfppo.make_envs(Licensed, tfppo.Config(single_instance=True, num_env=2))


class Global(Walk):
    def observe(self):
        return np.array([np.random.random(), random.random()], np.float32)


def test_global_generators_repeat_from_a_seed_and_differ_between_copies():
    def observations(**settings):
        envs = tfppo.make_envs(Global, tiny(**settings))
        envs.reset()
        seen = []
        for _ in range(10):
            envs.step()
            seen.append(envs.time_steps["policy"].inputs["observation"].copy())
        envs.close()
        return np.array(seen)

    before = random.getstate()
    first = observations(vectorizer="sync")
    assert random.getstate() == before
    np.testing.assert_equal(observations(vectorizer="process", env_workers=2), first)
    assert len(np.unique(first)) == first.size
    assert not np.isin(observations(seed=4), first).any()


class Paid(Walk):
    wage = 1.0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.wage, *rest

    def times(self, factor, plus=0):
        return self.wage * factor + plus


@pytest.mark.parametrize("vectorizer", ["sync", "process"])
def test_attributes_and_methods_reach_every_copy(vectorizer):
    envs = tfppo.make_envs(Paid, tiny(num_env=3, vectorizer=vectorizer, env_workers=2))
    envs.set_attr("wage", 2.0)
    assert envs.get_attr("wage") == (2, 2, 2)
    envs.set_attr("wage", [1, 2, 3])
    assert envs.call("times", 2, plus=1) == (3, 5, 7)
    envs.close()


def test_a_curriculum_resumes_exactly_and_reaches_evaluation_only_if_asked(tmp_path):
    def curriculum(agent, statistics):
        agent.envs.set_attr("wage", 1.0 + agent.updates)

    agent = tfppo.PPO(Paid, bare(num_timesteps=3 * STEPS)).learn(2 * STEPS, callbacks=curriculum)
    agent.save(tmp_path / "agent")
    loaded = tfppo.PPO.load(tmp_path / "agent", Paid)
    assert loaded.envs.get_attr("wage") == (3, 3)
    assert_same_agents(loaded.learn(callbacks=curriculum), agent.learn(callbacks=curriculum))

    assert agent.evaluate(2).mean_return == 7
    agent.envs.set_attr("wage", 5.0, evaluation=True)
    assert agent.evaluate(2).mean_return == 35
