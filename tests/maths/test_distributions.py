"""Action distributions and the exports' noise, against SciPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tfppo.distributions.action import ActionDistribution
from tfppo.distributions.noise import seeded_noise


def test_log_probabilities_and_entropy():
    parameters = {"logits": [[[1.0, 5.0, -1.0]]], "mean": [[1.0, 2.0]], "log_std": [[0.0, -1.0]]}
    legal = tf.constant([[[True, False, True]]])
    distribution = ActionDistribution({k: tf.constant(v) for k, v in parameters.items()}, legal)
    noise = {"discrete": tf.constant([[[0.0, 9.0, 3.0]]]), "continuous": tf.constant([[1.0, -2.0]])}
    action = distribution.choose(noise)
    assert action["discrete"].numpy().tolist() == [[2]]

    chances, normal = special.softmax([1, -1]), stats.norm([1, 2], np.exp([0, -1]))
    expected = [np.log(chances[1]), normal.logpdf([2, 2 - 2 / np.e]).sum()]
    by_kind = distribution.log_prob(action, [slice(0, 1), slice(1, 3)])
    np.testing.assert_allclose(by_kind, [expected], rtol=1e-5)
    np.testing.assert_allclose(distribution.log_prob_of_choice(noise), [sum(expected)], rtol=1e-5)
    entropy = stats.entropy(chances) + normal.entropy().sum()
    np.testing.assert_allclose(distribution.entropy(), [entropy], rtol=1e-5)


@pytest.mark.parametrize("xla", [False, True])
def test_one_legal_action_and_distant_logits_give_finite_gradients(xla):
    @tf.function(jit_compile=xla)
    def terms(logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            legal = tf.constant([[[False, True]], [[True, True]]])
            distribution = ActionDistribution({"logits": logits}, legal)
            log_prob = distribution.log_prob({"discrete": tf.ones((2, 1), tf.int64)}, [slice(1)])
            total = log_prob[:, 0] + distribution.entropy()
        return total, tape.gradient(total, logits)

    total, gradient = terms(tf.constant([[[110.0, 0.0]]] * 2))
    np.testing.assert_allclose(total, [0, -110], atol=1e-5)
    np.testing.assert_allclose(gradient, [[[0, 0]], [[-1, 1]]], atol=1e-5)


@pytest.mark.parametrize("word", [0, 1])
def test_consecutive_seeds_give_independent_noise(word):
    seeds = np.zeros((50_000, 2), np.int32)
    seeds[:, word] = np.arange(-25_000, 25_000)
    noise = seeded_noise(tf.constant(seeds), 1, 3, 2)
    uniform = np.hstack(
        [stats.gumbel_r.cdf(noise["discrete"][:, 0]), stats.norm.cdf(noise["continuous"])]
    )
    assert stats.kstest(uniform, "uniform").pvalue.min() > 0.001
    with_next_seed = np.hstack([uniform[:-1], uniform[1:]])
    assert np.abs(np.corrcoef(with_next_seed.T) - np.eye(10)).max() < 0.02
