"""A minibatch gives the same update in pieces of any size."""

import functools

import keras
import numpy as np
import pytest

import tfppo
from tests.ppo.toys import Mortals, Noise, drift, flat, parts

KINDS = {
    "plain": {},
    "groups": {"ratio_groups": "kind", "huber_delta": 1, "value_network": "copy"},
    "chunks": {"network": "lstm", "chunk_length": 3, "value_network": "copy"},
    "episodes": {"network": "gru", "chunk_length": 4, "nepisodes": 6},
    "experts": {
        "env": functools.partial(Noise, 3),
        "num_experts": 3,
        "expert_loss_coefs": "1,2,0.5",
        "value_normalizer": "popart",
    },
    "inactive": {"env": Mortals, "team_reward": True, "num_env": 2, "nsteps": 11},
}


def assert_same(collector, expected, **settings):
    gradient, statistics = tfppo.Learner(collector, collector.config.replace(**settings)).gradient()
    difference = np.linalg.norm(flat(gradient) - flat(expected[0]))
    assert difference <= 1e-5 * np.linalg.norm(flat(expected[0]))
    assert statistics == pytest.approx(expected[1], rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.quick("groups", "chunks", "experts", "inactive")
def test_gradient_and_statistics_do_not_depend_on_the_microbatch(kind):
    collector, learner = parts(ent_coef=0.1, **KINDS[kind])
    drift(learner.policy)
    whole = learner.gradient()
    assert whole[1]["loss/clipfrac"] > 0.05
    assert whole[1]["loss/grad_norm"] > collector.config.max_grad_norm
    if kind == "inactive":
        assert not collector.buffer.read("active").numpy().all()
    for size in (7, 64):
        assert_same(collector, whole, microbatch_size=size)


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.quick("7")
def test_the_compiled_gradient_is_the_eager_one(size):
    collector, learner = parts(ent_coef=0.1)
    drift(learner.policy)
    assert_same(collector, learner.gradient(), microbatch_size=size, eager=False)


def test_whatever_padding_holds_changes_nothing():
    collector, learner = parts(nepisodes=5, network="lstm", chunk_length=4, max_episode_steps=7)
    expected, buffer = learner.gradient(), collector.buffer
    padding = ~buffer.valid()
    for key in buffer:
        if buffer[key].dtype.is_floating:
            values = buffer[key].numpy()
            values[padding] = np.nan
            buffer.write(key, values)
    assert_same(collector, expected, microbatch_size=8)


def test_a_regulariser_counts_once():
    def network(l2):
        return lambda: keras.layers.Dense(4, kernel_regularizer=l2 and keras.regularizers.L2(l2))

    kernels = []
    for l2 in (None, 0.25):
        _, learner = parts(own_network=network(l2), microbatch_size=7, max_grad_norm=None)
        kernel = learner.policy.experts[0].actor.encoder.network.kernel
        place = [v is kernel for v in learner.policy.trainable_variables].index(True)
        kernels.append(learner.gradient()[0][place])
    np.testing.assert_allclose(kernels[1] - kernels[0], 0.5 * kernel.numpy(), atol=1e-5)


@pytest.mark.parametrize("eager", [True, False])
@pytest.mark.quick("True")
def test_no_forward_pass_exceeds_the_microbatch(eager):
    sizes = set()

    class Picky(keras.layers.Dense):
        def call(self, x):
            sizes.add(x.shape[0])
            return super().call(x)

    settings = {"num_env": 40, "nsteps": 4, "noptepochs": 2, "recompute_advantages": True}
    _, learner = parts(own_network=lambda: Picky(4), microbatch_size=32, eager=eager, **settings)
    assert learner.update()["misc/optimizer_steps"] == 2
    assert max(sizes) == 32


def test_values_do_not_depend_on_the_microbatch():
    settings = {"network": "lstm", "value_network": "copy", "chunk_length": 5}
    whole, split = (parts(microbatch_size=size, **settings)[0].buffer for size in (None, 11))
    for key in ("value", "next_value", "log_prob", "advantage", "state/1"):
        np.testing.assert_allclose(split.read(key), whole.read(key), atol=1e-5)
