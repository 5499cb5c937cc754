"""Constraints: the controller on a model of a policy, and whole runs."""

import gymnasium
import numpy as np
import pytest

import tfppo
from tests.playground import bare
from tfppo.ppo.multipliers import Controller


def control(budget, length, step, offset=0.0, price=1.0):
    """A policy that takes a risk in some share of its steps, while λ is under `price`."""
    controller, rng = Controller([budget]), np.random.default_rng(0)
    logit, sums, clock, history = 0.0, np.zeros(32), 0, []
    for _ in range(300):
        share, ended, total = 1 / (1 + np.exp(-logit)), np.zeros(0), 0
        for _ in range(5):  # Of 25 steps each.
            cost = rng.binomial(25, share, 32) + offset * 25 / length
            sums, total, clock = sums + cost, total + cost.sum(), clock + 25
            if clock % length == 0:
                ended, sums = np.append(ended, sums), np.zeros(32)
        count = len(ended)
        tally = [32 * 125, total, count, count * length, count, ended.sum(), ended @ ended]
        (multiplier,) = controller.follow(np.array(tally)[:, None], 32)
        logit += step * np.tanh(2 * (price - multiplier) / (price + multiplier))
        logit = min(logit, 3)
        history.append((share * length + offset, multiplier))
    return np.transpose(history[200:])


@pytest.mark.parametrize(
    ("budget", "length", "step", "offset", "price"),
    [
        (25, 100, 0.25, 0, 1),
        (25, 100, 0.25, 0, 8),
        (25, 100, 0.25, 0, 0.1),
        (25, 1000, 0.6, 0, 1),
        (250, 1000, 0.05, 0, 1),
        (-75, 100, 0.25, -100, 1),
    ],
    ids=["short", "dear", "cheap", "long and quick", "long and slow", "negative"],
)
def test_the_cost_settles_just_within_the_budget_and_the_multiplier_at_its_price(
    budget, length, step, offset, price
):
    cost, multiplier = control(budget, length, step, offset, price)
    share = (cost - offset) / (budget - offset)
    assert 0.85 < share.mean() < 1
    assert share.std() < 0.1
    assert np.log1p(multiplier) == pytest.approx(np.log1p(price), abs=0.25)


def test_a_budget_that_is_never_reached_has_no_multiplier():
    assert not control(200, 100, 0.25)[1].any()


class Risk(gymnasium.Env):
    """Five steps, in each of which action 1 pays 1 and costs a `unit`."""

    observation_space, action_space = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(2)

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return self.steps, float(action), self.steps == 5, False, {"cost": self.unit * action}


def test_a_policy_spends_its_budget_and_no_more():
    settings = {"num_env": 8, "nsteps": 50, "lr": 0.03, "noptepochs": 2, "lam": 0.5}
    config = bare(**settings, constraints="cost:1", eager=False, xla=False)
    agent = tfppo.PPO(Risk, config).learn(80 * 400)
    assert 0.7 < np.mean([row["constraint/cost/mean"] for row in agent.history[-30:]]) < 1


def test_the_unit_of_a_cost_changes_nothing():
    def run(unit):
        config = bare(constraints={"cost": unit}, env_kwargs={"unit": unit}, lr=0.05)
        agent = tfppo.PPO(Risk, config).learn(72)
        assert agent.history[-1]["constraint/cost/multiplier"] > 0
        return np.concatenate([x.numpy().ravel() for x in agent.policy.trainable_weights])

    np.testing.assert_allclose(run(1e-9), run(1e6), atol=1e-4)


def test_a_cost_that_is_always_zero_changes_nothing():
    plain, constrained = (
        tfppo.PPO(lambda: Risk(0), bare(lr=0.05, constraints=x)).learn(48) for x in ("", "cost:0")
    )
    for name, part in plain.policy.parts().items():
        for ours, theirs in zip(part, constrained.policy.parts()[name], strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)


def test_a_run_can_gain_a_constraint_through_load_path(tmp_path):
    (before := tfppo.PPO(Risk, bare())).save(tmp_path / "free")
    after = tfppo.PPO(Risk, bare(constraints="cost:1", load_path=tmp_path / "free", seed=9))
    states = np.arange(6)
    np.testing.assert_array_equal(after.policy(states).value, before.policy(states).value)
