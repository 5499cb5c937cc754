"""The moments of a new batch normalisation follow the data, between updates."""

import keras
import numpy as np
import pytest
from keras import layers

import tfppo
from tests.networks.tasks import box, seeing, tiny
from tests.ppo.toys import Noise, parts


def stacked():
    return keras.Sequential(
        [layers.BatchNormalization(), layers.Dense(4, "relu"), layers.BatchNormalization()]
    )


def moments(network):
    norms = (x for x in network.layers if isinstance(x, layers.BatchNormalization))
    return np.hstack([[x.moving_mean.numpy(), x.moving_variance.numpy()] for x in norms])


def seen(collector):
    return collector.buffer.read("observation/observation").numpy().reshape(-1, 3)


@pytest.mark.parametrize("microbatch", [None, 7])
def test_stacked_layers_start_at_the_moments_of_their_inputs_and_then_follow(microbatch):
    network = stacked()
    collector, learner = parts(Noise, network, microbatch_size=microbatch)
    learner.update_normalizers()
    x, (kernel, bias) = seen(collector), network.layers[1].get_weights()
    hidden = np.maximum((x - x.mean(0)) / np.sqrt(x.var(0) + 1e-3) @ kernel + bias, 0)
    both = np.hstack([x, hidden])
    np.testing.assert_allclose(moments(network), [both.mean(0), both.var(0)], atol=1e-5)

    collector.collect(64)
    assert learner.update()["loss/approxkl"] < 1e-3
    mixed = np.vstack([x, x, seen(collector)])
    np.testing.assert_allclose(moments(network)[:, :3], [mixed.mean(0), mixed.var(0)], atol=1e-5)


def test_following_the_data_leaves_the_policy_as_it_was():
    network = stacked()
    collector, learner = parts(Noise, network)
    learner.update()
    collector.collect(64)
    before, outputs = moments(network), network(seen(collector))
    learner.update_normalizers()
    assert np.abs(moments(network) - before).max() > 0.1
    np.testing.assert_allclose(network(seen(collector)), outputs, atol=1e-5)


def test_each_expert_follows_its_own_rows():
    collector, learner = parts(lambda: Noise(2), stacked, num_experts=2, expert_key=0)
    learner.update(experts=[1])
    first, second = (moments(e.actor.encoder.network) for e in learner.policy.experts)
    own = seen(collector)[seen(collector)[:, 0] == 1]
    np.testing.assert_allclose(second[:, :3], [own.mean(0), own.var(0)], atol=1e-5)
    assert not first[0].any()


@pytest.mark.parametrize("kind", ["frozen", "pretrained", "stored run"])
def test_other_moments_stay(kind):
    network = stacked()
    network(np.ones((2, 3), "f4"), training=kind == "pretrained")
    network.layers[0].trainable = network.layers[2].trainable = kind != "frozen"
    before = moments(network)
    parts(Noise, network, legacy_networks=kind == "stored run")[1].update()
    np.testing.assert_array_equal(moments(network), before)


def test_an_agent_starts_them_before_it_trains_and_resumes_exactly(tmp_path):
    env, network = seeing(box(3, low=100, high=110)), stacked()
    plain = {"normalize_observations": False, "normalize_rewards": False, "num_timesteps": 32}
    started = []

    class Look(tfppo.Callback):
        def on_rollout(self, agent):
            started.append(moments(network)[0, :3])

    agent = tiny(env, network, **plain).learn(16, callbacks=[Look()])
    np.testing.assert_allclose(started[0], 105, atol=2)
    agent.save(tmp_path / "agent")
    again = tfppo.PPO.load(tmp_path / "agent", env, policy=(loaded := stacked()))
    before = moments(network)
    agent.learn(16), again.learn(16, callbacks=[])
    assert not np.array_equal(moments(network), before)
    np.testing.assert_array_equal(moments(loaded), moments(network))
