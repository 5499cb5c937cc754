"""Pictures that are standardised pixel by pixel."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.networks.tasks import Noise, assert_same, box, exchange, tiny
from tfppo.envs.spec import Spec

TWO = spaces.Discrete(2)


def preprocessor(space, **settings):
    config = tfppo.Config(seed=0, normalize_images=True, **settings)
    policy = tfppo.Policy(Spec(space, TWO), config)
    return policy.experts[0].preprocessors["observation"]


def test_the_background_vanishes_and_what_is_rare_stands_out():
    prepare = preprocessor(box(2, 8, 8, low=0, high=255, dtype=np.uint8))
    frames = np.full((400, 2, 8, 8), 102, np.uint8)
    frames[0, 1, 2, 3] = 255  # A ball.
    frames[0, 0, 5, 5] = 103  # A flicker.
    np.testing.assert_allclose(prepare(frames[1:]), 0.4, rtol=1e-6)  # Before any data.

    normalizer = prepare.normalizer
    normalizer.absorb(normalizer.measure(tf.constant(frames[None]), tf.ones((1, 400))))
    seen = prepare(frames).numpy()
    assert seen[0, 2, 3, 1] == 10
    assert seen[0, 5, 5, 0] == pytest.approx(1, abs=0.01)
    assert np.abs(seen[1:]).max() < 0.06


def test_bytes_that_are_no_picture_are_only_scaled():
    assert preprocessor(box(128, low=0, high=255, dtype=np.uint8)).normalizer is None


@pytest.mark.parametrize(("high", "dtype"), [(255, np.uint8), (1, np.float32)])
def test_a_small_board_is_standardised_when_a_cnn_reads_it(high, dtype):
    board = box(7, 7, 3, low=0, high=high, dtype=dtype)
    assert preprocessor(board, network="cnn").normalizer is not None
    assert preprocessor(board, network="mlp").normalizer is None


def test_a_run_fits_them_first_and_its_export_has_them(tmp_path):
    make = functools.partial(Noise, box(8, 8, 3, low=0, high=255, dtype=np.uint8), TWO)
    agent = tiny(make, network="cnn", normalize_images=True).learn(16)
    normalizer = agent.policy.experts[0].preprocessors["observation"].normalizer
    assert normalizer.sums.numpy()[0].min() == 32  # The warm-up and the update.
    assert agent.history[0]["loss/approxkl"] < 1e-10

    agent.export(tmp_path / "1")
    model = tf.saved_model.load(str(tmp_path / "1"))
    inputs, expected = exchange(agent, make(), 7)
    tensors = {name: tf.constant(values) for name, values in inputs.items()}
    assert_same(model.signatures["serving_default"](**tensors), expected)
