"""A sick run says so once, with the setting to try."""

import warnings

import pytest

import tfppo
from tests.playground import STEPS, Walk, tiny
from tfppo.callbacks.health import Health

HEALTHY = {
    "loss/approxkl": 0.01,
    "loss/policy_entropy": 0.6,
    "misc/explained_variance": 0.5,
    "misc/lr": 3e-4,
    "eprewmean": 7.0,
}


def said(run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run()
    return [str(each.message) for each in caught if each.category is UserWarning]


class Barren(Walk):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 0.0, *rest


class Endless(Walk):
    def step(self, action):
        return self.observe(), 1.0, False, False, {}


def test_a_wild_rate_is_named_once():
    agent = tfppo.PPO(
        "Pendulum-v1", tiny(lr=3, noptepochs=3, num_layers=2, normalize_observations=False)
    )
    (message,) = said(lambda: agent.learn(2 * STEPS))
    assert "lower `lr`" in message


@pytest.mark.parametrize(
    ("env", "changes", "advice"),
    [
        (Barren, {}, "reward"),
        (Endless, {}, "`max_episode_steps"),
        (Walk, {"loss/policy_entropy": 0.001}, "`ent_coef"),
        (Walk, {"misc/explained_variance": -0.1}, "`critic_inputs"),
        (Walk, {}, None),
    ],
)
def test_a_long_sickness_is_named_once(env, changes, advice):
    agent = tfppo.PPO(env, tiny()).learn(STEPS)
    check = Health()

    def run():
        check.on_start(agent)
        for _ in range(300):
            agent.counters.timesteps += 2048
            agent.counters.updates += 1
            check.on_update(agent, HEALTHY | changes)
        check.on_end(agent)

    assert [advice in message for message in said(run)] == [True] * bool(advice)


def test_long_episodes_in_a_short_run_raise_no_alarm():
    agent = tfppo.PPO(Endless, tiny(nsteps=400, nminibatches=1))
    assert said(lambda: agent.learn(1)) == []


def test_a_misspelt_key_to_log_gets_the_nearest():
    agent = tfppo.PPO(Walk, tiny(info_keys="sucess"))
    (message,) = said(lambda: agent.learn(STEPS))
    assert "Did you mean success" in message


def test_a_misspelt_key_to_train_on_is_refused():
    with pytest.raises(tfppo.UsageError, match="Did you mean success"):
        tfppo.PPO(Walk, tiny(extra_keys="sucess")).learn(STEPS)
