"""The actor in LiteRT acts as the Keras policy does, for any policy."""

import functools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.networks.tasks import TINY, Noise, box
from tests.parts import own
from tests.ppo.toys import Mortals, drift
from tfppo.backend.programs import Execution
from tfppo.rollouts.actor import PolicyActor

HYBRID = spaces.Tuple([spaces.Discrete(3), box(1)])
TASKS = spaces.Dict(seen=box(8, 8, 3, low=0, high=255, dtype="u1"), task=spaces.Discrete(2))
MASKED = functools.partial(Noise, box(3), HYBRID, "info")
ROUTED = functools.partial(Noise, TASKS, HYBRID)


class Pruned(keras.layers.Dense):
    """Computes something from its weights whose shape depends on their values."""

    def call(self, x):
        kernel = tf.convert_to_tensor(self.kernel)
        return super().call(x) + tf.reduce_sum(tf.boolean_mask(kernel, kernel > 0))


POLICIES = {
    "changing shapes": (MASKED, {}, {"network": lambda: Pruned(3)}),
    "own parts": (MASKED, {}, {"network": own.Network, "memory": own.Cell}),
    "experts": (ROUTED, {"num_experts": 2, "expert_key": "task"}, {}),
    "mappo": (Mortals, {"network": "lstm"}, {}),
    "cnn": (ROUTED, {"network": "cnn", "normalize_observations": True}, {}),
    "transformer": (MASKED, {"memory_cell": "transformer", "layer_norm": True}, {}),
    "beta": (MASKED, {"distribution": "beta"}, {}),
    "tanh": (MASKED, {"distribution": "tanh"}, {}),
}


def actors(env, settings, parts):
    envs = tfppo.make_envs(env, tfppo.Config(**TINY | settings))
    policy = tfppo.Policy(envs.spec, envs.config, **parts)
    fast, plain = (Execution(eager, False, True, False) for eager in (False, True))
    return [PolicyActor(policy, how, np.random.SeedSequence(0), 6) for how in (fast, plain)]


def assert_act_alike(fast, plain):
    inputs = {"action_mask": np.zeros((6, 0), bool)} | fast.policy.examples(6)
    for deterministic in (False, True):
        expected = plain.decide(inputs, deterministic)
        for name, values in fast.decide(inputs, deterministic).items():
            np.testing.assert_allclose(values, expected[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("kind", POLICIES)
@pytest.mark.parametrize("folded", [False, True])
def test_it_converts_and_follows_the_weights(kind, folded, monkeypatch):
    monkeypatch.setattr("tfppo.backend.lite._WORTH_FOLDING", 0 if folded else np.inf)
    fast, plain = actors(*POLICIES[kind])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Acting is slower")
        assert_act_alike(fast, plain)
    drift(fast.policy)
    fast.refresh()
    plain.refresh()
    assert_act_alike(fast, plain)


def test_a_model_without_its_weights_fails_the_check_although_it_samples_alike(monkeypatch):
    monkeypatch.setattr("tfppo.backend.lite.read", lambda variable: 0 * variable.numpy())
    fast, plain = actors("CartPole-v1", {}, {})
    with pytest.warns(UserWarning, match="logits differs"):
        assert_act_alike(fast, plain)


def test_a_network_that_cannot_be_converted_acts_through_tensorflow():
    def network(x):
        return keras.layers.Lambda(tf.math.bessel_i0e, output_shape=(3,))(x)

    fast, plain = actors(MASKED, {}, {"network": network})
    with pytest.warns(UserWarning, match="Acting is slower") as caught:
        assert_act_alike(fast, plain)
    assert all("\n" not in str(each.message) for each in caught)
