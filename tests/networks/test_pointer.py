"""`point_at`, with the built-in networks and with a user's."""

import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests import playground
from tests.combinations.envs import Game

PAIR = spaces.Box(-np.inf, np.inf, (2,))


class Market(gymnasium.Env):
    """Shows 1 to `most` offers, and pays the first number of the one that is chosen.

    It fails on a choice beyond the last. Its episodes take three steps.
    """

    def __init__(self, kind="sequence", most=4, hybrid=False):
        self.kind, self.most, self.hybrid = kind, most, hybrid
        offers = {
            "sequence": spaces.Sequence(PAIR, stack=True),
            "graph": spaces.Graph(PAIR, spaces.Discrete(2)),
            "box": spaces.Box(-np.inf, np.inf, (most, 2)),
        }
        self.observation_space = spaces.Dict(offers=offers[kind], task=spaces.Discrete(2))
        self.action_space = spaces.Discrete(most)
        if hybrid:
            self.action_space = spaces.Tuple([self.action_space, spaces.Discrete(5), PAIR])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 3
        return self.observe(), {}

    def step(self, action):
        reward = float(self.offers[action[0] if self.hybrid else action, 0])
        self.left -= 1
        return self.observe(), reward, self.left == 0, False, {}

    def observe(self):
        count = self.np_random.integers(1, self.most + 1)
        self.offers = self.np_random.normal(size=(count, 2)).astype(np.float32)
        return self.show(self.offers) | {"task": self.np_random.integers(2)}

    def show(self, offers):
        ring = np.arange(len(offers))
        shown = {
            "sequence": offers,
            "graph": spaces.GraphInstance(offers, ring % 2, np.stack([ring, np.roll(ring, 1)], 1)),
            "box": np.pad(offers, [(0, self.most - len(offers)), (0, 0)]),
        }
        return {"offers": shown[self.kind], "task": 0}


def market(env=Market, policy=None, **settings):
    return tfppo.PPO(env, playground.tiny(point_at="offers", **settings), policy=policy)


@pytest.mark.parametrize("kind", ["sequence", "graph", "box"])
@pytest.mark.quick("sequence")
def test_it_learns_to_choose_among_a_few_and_acts_among_many(kind):
    settings = {"num_env": 64, "nsteps": 2, "gamma": 0, "lr": 0.03, "normalize_rewards": False}
    offers = np.random.default_rng(0).normal(0, 0.3, (8, 30, 2)).astype(np.float32)
    best = np.arange(1, 30, 4)
    offers[np.arange(8), best] = 2, 0
    with market(functools.partial(Market, kind), normalize_observations=False, **settings) as agent:
        actions, _ = agent.learn(4 * 128).act(list(map(Market(kind, most=40).show, offers)))
    np.testing.assert_equal(actions, best)


def test_all_of_it_together_is_exact_in_microbatches():
    def game():
        return Game({name: Market("graph", hybrid=True) for name in ("red_0", "red_1")})

    settings = {"memory_cell": "gru", "nlstm": 4, "num_experts": 2, "expert_key": "task"}
    settings |= {"nsteps": 3, "nminibatches": 1, "optimizer": "sgd", "policy_gain": 1}
    settings |= {"normalize_observations": False, "value_normalizer": "none"}
    with market(game, **settings) as whole, market(game, microbatch_size=6, **settings) as split:
        before = playground.weights(whole)
        ours, theirs = (playground.weights(agent.learn(6)) for agent in (whole, split))
    assert any((old != new).any() for old, new in zip(before, ours, strict=True))
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-6)


def test_the_memory_informs_the_choice():
    with market(memory_cell="gru", nlstm=4, policy_gain=1) as agent:
        rows = {k: tf.constant(x) for k, x in agent.policy.examples(2).items()}
        blank, later = (agent.policy(rows, [tf.fill((2, 4), x)]).parameters for x in (0.0, 1.0))
    assert np.abs(blank["logits"] - later["logits"]).max() > 0.01


def with_items(inputs):
    items = keras.layers.Dense(3)(inputs["observation_offers"])
    return {"items": items, "features": inputs["observation_task"]}


def with_logits(inputs):
    logits = keras.layers.Dense(1)(inputs["observation_offers"])[..., 0]
    return {"logits": logits, "value": keras.layers.Dense(1)(inputs["observation_task"])}


@pytest.mark.filterwarnings("ignore:.*has no effect")
@pytest.mark.parametrize(("network", "kind"), [(with_items, "sequence"), (with_logits, "box")])
def test_a_users_network_points_at_real_items_only(network, kind):
    with market(functools.partial(Market, kind), network) as agent:
        agent.learn(playground.STEPS)
        assert len(agent.evaluate(2, env=functools.partial(Market, kind, most=9)).returns) == 2


def test_a_users_network_with_nothing_to_point_with_is_refused():
    with pytest.raises(tfppo.UsageError, match=r"returns features \[2, 3\] .* needs items"):
        market(policy=lambda inputs: keras.layers.Dense(3)(inputs["observation_task"]))


def test_pointing_needs_a_discrete_action():
    with pytest.raises(tfppo.UsageError, match="`point_at` needs a discrete action"):
        tfppo.PPO("Pendulum-v1", playground.tiny(point_at="observation"))
