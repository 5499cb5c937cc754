"""Objectives, costs and durations, from the environment to the estimates."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
from pettingzoo.utils import parallel_to_aec

import tfppo
from tests.combinations.envs import Game
from tests.playground import Walk, bare
from tfppo.errors import EnvError, UsageError


class Shift(Walk):
    """Step t of four pays (t, −1), takes (t − 1) / 2 and, if t is even, costs 10 t."""

    left = 4

    def __init__(self, **changes):
        super().__init__()
        self.changes = changes

    def step(self, action):
        t = self.steps = self.steps + 1
        self.left = 4 - t
        info = {"dt": (t - 1) / 2} | ({} if t % 2 else {"cost": 10 * t}) | self.changes
        return self.observe(), np.array([t, -1]), False, t == 4, info


class Relay(pettingzoo.AECEnv):
    """Two players take turns for four moves. Move t takes t, pays both 1 and costs its mover t."""

    possible_agents, metadata = ("a", "b"), {}

    def observation_space(self, agent):
        return gymnasium.spaces.Discrete(5)

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2)

    def observe(self, agent):
        return self.moves

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["a", "b"], "a", 0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {"a": {}, "b": {}}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            self._was_dead_step(action)
            return
        self.moves += 1
        self.infos[mover] = {"dt": self.moves, "cost": self.moves}
        self.rewards, self._cumulative_rewards[mover] = dict.fromkeys(self.agents, 1), 0
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, self.moves == 4)
        self.agent_selection = "ab"[self.moves % 2]


def shifts():
    return Game({"a": Shift(), "b": Shift()})


ALL = {"reward_weights": (1, 0.5), "constraints": "cost:25", "duration_key": "dt", "gamma": 0.5}


def read(agent, key):
    return agent.buffer.read(key).numpy()


def vector():
    return gymnasium.wrappers.vector.DictInfoToList(gymnasium.vector.SyncVectorEnv([Scalar] * 2))


class Scalar(Shift):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward @ [1, 0.5], *rest


@pytest.mark.parametrize(
    ("env", "settings", "steps"),
    [
        (Shift, {}, 8),
        (shifts, {"num_env": 1}, 4),
        (shifts, {"num_env": 1, "team_reward": True}, 4),
        (lambda: parallel_to_aec(shifts()), {"num_env": 1}, 8),
        (vector(), {"reward_weights": ()}, 8),
    ],
    ids=["alone", "parallel", "team", "rounds", "vector"],
)
def test_rows_and_evaluations_have_what_the_environment_gave(env, settings, steps):
    with tfppo.PPO(env, bare(**ALL | settings)) as agent:
        agent.collector.collect(steps, estimate=False)
        columns = np.array([[1, -1, 0], [2, -1, 20], [3, -1, 0], [4, -1, 40]])
        columns = columns if agent.config.reward_weights else columns[:, 2:]
        for lane in range(2):
            np.testing.assert_array_equal(read(agent, "streams/reward")[:, lane], columns)
            np.testing.assert_array_equal(read(agent, "reward")[:, lane], [0.5, 1.5, 2.5, 3.5])
            np.testing.assert_array_equal(
                read(agent, "streams/duration")[:, lane], [0, 0.5, 1, 1.5]
            )
        result = agent.evaluate(2)
    assert (result.mean_return, result.costs) == (8, {"cost": 60})
    assert result.objectives == ({"0": 10, "1": -4} if agent.config.reward_weights else {})


def test_a_turn_lasts_until_the_next_and_its_later_rewards_are_discounted():
    config = bare(num_env=1, constraints="cost:1", duration_key="dt", gamma=0.5)
    with tfppo.PPO(Relay, config) as agent:
        agent.collector.collect(4, estimate=False)
        np.testing.assert_array_equal(read(agent, "streams/duration"), [[1 + 2, 2 + 3], [3 + 4, 4]])
        np.testing.assert_array_equal(read(agent, "reward"), [[1.5, 1.25], [1.125, 1]])
        np.testing.assert_array_equal(read(agent, "streams/reward")[..., 0], [[1, 2], [3, 4]])
        result = agent.evaluate(2, opponent="random")
    assert {seat: x.costs["cost"] for seat, x in result.seats.items()} == {"a": 4, "b": 6}


def one_step(rollout, gamma):
    """A user's estimator that knows nothing of durations, and shapes the reward."""
    target = rollout.reward + 1 + gamma * rollout.next_value
    return target - rollout.value, target


def oracle(reward, value, following, duration, lam, horizon=4):
    """Advantages in one episode that ends at its time limit."""
    delta, clock = reward + 0.5**duration * following - value, np.cumsum(duration) - duration
    ahead = [range(t, min(t + horizon, 4)) for t in range(4)]
    return [
        sum(lam ** (k - t) * 0.5 ** (clock[k] - clock[t]) * delta[k] for k in ahead[t])
        for t in range(4)
    ]


@pytest.mark.parametrize(
    ("estimator", "lam", "horizon"),
    [("gae", 0.7, 4), ("returns", 1, 4), ("nstep", 1, 2), ("vtrace", 0.7, 4), (one_step, 0.7, 4)],
)
def test_every_estimator_discounts_every_stream_by_time(estimator, lam, horizon):
    config = bare(**ALL, lam=0.7, nstep_horizon=2, normalize_rewards=True)
    with tfppo.PPO(Shift, config, advantage=estimator) as agent:
        for head in agent.policy.experts[0].streams.heads:
            head.linear.kernel.assign([[1.0], [-2.0]])
        agent.collector.collect(8)
        keys = ("reward", "value", "next_value", "advantage")
        duration, running = (read(agent, k)[:, 0] for k in ("streams/duration", "running_return"))
        *rows, advantage = (read(agent, key)[:, 0] for key in keys)
        streams = np.stack([read(agent, f"streams/{key}")[:, 0] for key in keys])
    if estimator is one_step:
        expected = np.add(oracle(*rows, duration, 0), 1)
    else:
        expected = oracle(*rows, duration, lam, horizon)
    np.testing.assert_allclose(advantage, expected, atol=1e-4)
    assert streams[2, -1].all()  # The time limit is bootstrapped.
    for *own, advantage in streams.transpose(2, 0, 1):
        np.testing.assert_allclose(advantage, oracle(*own, duration, lam, horizon), atol=1e-4)
    np.testing.assert_allclose(running[:2], [0.5, 1.5 + 0.5**0.5 * 0.5], rtol=1e-6)


def test_the_value_is_the_weighted_sum_of_the_objectives_heads():
    with tfppo.PPO(Shift, bare(**ALL, value_gain=0, reward_scale=2)) as agent:
        for head, value in zip(agent.policy.experts[0].streams.heads, (3, 8, 100), strict=True):
            head.linear.bias.assign([value])
        assert agent.policy(np.zeros((1, 2), np.float32)).value == [2 * (3 + 0.5 * 8)]


class Listed(Walk):
    def step(self, action):
        return self.observe(), [0, 1], False, False, {}


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: Shift(dt=-1), ALL, r"negative duration -1 in info\['dt'\] at step 1"),
        (Shift, ALL | {"duration_key": "dts"}, "no duration.*Did you mean dt"),
        (lambda: Shift(cost=np.nan), ALL, r"nan in its info\['cost'\]"),
        (Shift, ALL | {"constraints": "wear:1"}, "names wear, which no step's.*cost, dt"),
        (Shift, {"reward_weights": "1,2,3"}, "does not fit the 3 `reward_weights`"),
        (Listed, {}, "2 numbers as its reward.*`reward_weights`.*PettingZoo"),
        ("tensor/CartPole-v1", {"constraints": "cost:1"}, "`constraints` names cost, which"),
        (Shift, {"constraints": "cost"}, "cost:25,wear:3"),
    ],
)
def test_mistakes_are_named(env, settings, message):
    with pytest.raises((EnvError, UsageError), match=message):
        tfppo.PPO(env, bare(**settings)).learn(1)


def test_objectives_count_equally_unless_they_are_weighted():
    with pytest.warns(UserWarning, match="count equally"):
        agent = tfppo.PPO("deep-sea-treasure-v0", bare())
    result = agent.learn(1).evaluate(1)
    assert result.mean_return == pytest.approx(sum(result.objectives.values()))
    assert result.objectives["1"] == -result.mean_length
