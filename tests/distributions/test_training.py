"""Distributions train on the paths that XLA does not take."""

import functools

import numpy as np

import tfppo
from tests.networks.tasks import TINY, Noise, box, tiny
from tests.parts.own import Logistic


def test_beta_trains_on_pictures():
    env = functools.partial(Noise, box(8, 8, 1, low=0, high=255, dtype=np.uint8), box(2))
    agent = tiny(env, network="cnn", distribution="beta", eager=False).learn(16)
    assert 0 < agent.history[0]["loss/grad_norm"] < np.inf


def test_a_distribution_without_a_kl_is_kept_near_its_reference():
    config = tfppo.Config(**TINY).replace(kl_coef=1, lr=0.01, eager=False, xla=False)
    agent = tfppo.PPO("Pendulum-v1", config, distribution=Logistic).learn(32)
    first, second = (row["loss/reference_kl"] for row in agent.history)
    assert first < 1e-6 < second
