"""Action distributions and their noise, against SciPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, special, stats

from tfppo.distributions import ActionDistribution, Beta, Distribution, Gaussian, TanhGaussian
from tfppo.distributions.action import Categorical
from tfppo.distributions.noise import NoiseLayout

LOW, HIGH = np.float32([1]), np.float32([5])


def test_log_probabilities_entropy_and_kl_of_a_hybrid_action():
    def hybrid(logits, mean):
        gaussian = Gaussian(None, None, mean=tf.constant([mean]), log_std=tf.constant([[0.0, -1]]))
        legal = tf.constant([[[True, False, True]]])
        return ActionDistribution(
            {"discrete": Categorical(tf.constant([[logits]]), legal), "continuous": gaussian}
        )

    distribution = hybrid([1.0, 5, -1], [1.0, 2])
    layout = NoiseLayout.of(distribution.sample, 1, 1, 3, 2)
    action = distribution.sample(layout.noise({"gumbel": [[[0.0, 9, 3]]], "normal": [[1.0, -2]]}))
    assert action["discrete"].numpy().tolist() == [[2]]

    chances, normal = special.softmax([1, -1]), stats.norm([1, 2], np.exp([0, -1]))
    expected = [np.log(chances[1]), normal.logpdf([2, 2 - 2 / np.e]).sum()]
    by_kind = distribution.log_prob(action, [slice(0, 1), slice(1, 3)])
    np.testing.assert_allclose(by_kind, [expected], rtol=1e-5)
    np.testing.assert_allclose(distribution.log_prob(action), [sum(expected)], rtol=1e-5)
    entropy = stats.entropy(chances) + normal.entropy().sum()
    np.testing.assert_allclose(distribution.entropy(), [entropy], rtol=1e-5)
    kl = stats.entropy(chances, [0.5, 0.5]) + 0.5 * 3**2
    np.testing.assert_allclose(distribution.kl(hybrid([0.0, 9, 0], [4.0, 2])), [kl], rtol=1e-5)


@pytest.mark.parametrize("xla", [False, True])
def test_one_legal_action_and_distant_logits_give_finite_gradients(xla):
    @tf.function(jit_compile=xla)
    def terms(logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            heads = Categorical(logits, tf.constant([[[False, True]], [[True, True]]]))
            total = heads.log_prob(tf.ones((2, 1), tf.int64)) + heads.entropy()
        return total, tape.gradient(total, logits)

    total, gradient = terms(tf.constant([[[110.0, 0.0]]] * 2))
    np.testing.assert_allclose(total, [[0], [-110]], atol=1e-5)
    np.testing.assert_allclose(gradient, [[[0, 0]], [[-1, 1]]], atol=1e-5)


def make(kind, mean, log_std, rows=1):
    return kind(LOW, HIGH, mean=tf.fill((rows, 1), mean), log_std=tf.fill((rows, 1), log_std))


def cdf_of(kind, mean, log_std):
    if kind is TanhGaussian:
        return lambda x: stats.norm.cdf(np.arctanh((x - 3) / 2), mean, np.exp(log_std))
    alpha, beta = 1 + np.exp(-2 * log_std) * special.expit([2 * mean, -2 * mean])
    return stats.beta(alpha, beta, 1, 4).cdf


@pytest.mark.parametrize(("mean", "log_std"), [(0.0, 0.0), (0.7, -1.5), (-1.0, -0.5)])
@pytest.mark.parametrize("kind", [Beta, TanhGaussian])
def test_a_bounded_distribution_agrees_with_its_cumulative_function(kind, mean, log_std):
    cdf, many = cdf_of(kind, mean, log_std), make(kind, mean, log_std, 20_000)
    layout = NoiseLayout.of(many.sample, 20_000, 0, 0, 1)
    samples = many.sample(layout.noise(layout.draw(np.random.default_rng(0), (20_000,))))
    assert stats.kstest(np.ravel(samples), cdf).pvalue > 0.001

    x = np.linspace(1.0001, 4.9999, 20_000)
    log_p, other = np.ravel(many.log_prob(np.float32(x[:, None]))), make(kind, 0.2, -0.2, 20_000)
    np.testing.assert_allclose(
        integrate.cumulative_trapezoid(np.exp(log_p), x), cdf(x[1:]), atol=1e-3
    )
    entropy = -integrate.trapezoid(np.exp(log_p) * log_p, x)
    assert float(many.entropy()[0, 0]) == pytest.approx(entropy, abs=2e-3)
    kl = integrate.trapezoid(
        np.exp(log_p) * (log_p - np.ravel(other.log_prob(np.float32(x[:, None])))), x
    )
    assert float(many.kl(other)[0, 0]) == pytest.approx(kl, abs=5e-3)
    assert float(many.mode()[0, 0]) == pytest.approx(3 + 2 * np.tanh(mean))


@pytest.mark.parametrize("kind", [Beta, TanhGaussian])
def test_an_action_on_a_bound_has_a_finite_gradient(kind):
    mean = tf.Variable([[30.0], [-30.0]])
    with tf.GradientTape() as tape:
        distribution = kind(LOW, HIGH, mean=mean, log_std=tf.constant([[2.0], [-20.0]]))
        total = distribution.log_prob(tf.constant([[5.0], [1.0]])) + distribution.entropy()
    assert np.isfinite([total, tape.gradient(total, mean)]).all()


@pytest.mark.parametrize("word", [0, 1])
def test_consecutive_seeds_give_independent_noise(word):
    seeds = np.zeros((50_000, 2), np.int32)
    seeds[:, word] = np.arange(-25_000, 25_000)
    layout = NoiseLayout({"gumbel": (1, 3), "normal": (2,), "uniform": (2,)}, 2)
    noise = layout.draw_per_row(tf.constant(seeds))
    columns = stats.gumbel_r.cdf(noise["gumbel"][:, 0]), stats.norm.cdf(noise["normal"])
    uniform = np.hstack([*columns, noise["uniform"]])
    assert stats.kstest(uniform, "uniform").pvalue.min() > 0.001
    with_next_seed = np.hstack([uniform[:-1], uniform[1:]])
    assert np.abs(np.corrcoef(with_next_seed.T) - np.eye(14)).max() < 0.02


class Estimated(Gaussian):
    """With the default KL, and samples that have no gradient."""

    kl = Distribution.kl

    def sample(self, noise):
        return tf.stop_gradient(super().sample(noise))


@pytest.mark.parametrize("xla", [False, True])
def test_the_default_kl_and_its_gradient_are_near_the_formulas(xla):
    mean, log_std = tf.constant([[0.0], [0.5], [-0.3]]), tf.constant([[0.0], [-0.7], [0.3]])

    @tf.function(jit_compile=xla, autograph=False)
    def divergence(kind):
        with tf.GradientTape() as tape:
            tape.watch([mean, log_std])
            kl = kind(LOW, HIGH, mean=mean, log_std=log_std).kl(make(kind, 0.0, 0.0, 3))
        return tf.concat([kl, *tape.gradient(kl, [mean, log_std])], axis=1)

    estimate, formula = divergence(Estimated), divergence(Gaussian)
    np.testing.assert_array_equal(estimate[0], 0)
    np.testing.assert_allclose(estimate, formula, rtol=0.2, atol=0.02)


@pytest.mark.parametrize("xla", [False, True])
def test_a_narrow_betas_traced_density_and_entropy_are_scipys_and_have_gradients(xla):
    @tf.function(jit_compile=xla, autograph=False)
    def terms(log_std):
        with tf.GradientTape() as tape:
            tape.watch(log_std)
            beta = Beta(LOW, HIGH, mean=tf.zeros((1, 1)), log_std=log_std)
            values = beta.log_prob(tf.constant([[3.01]])), beta.entropy()
        return *values, tape.gradient(values[1], log_std)

    oracle = stats.beta(*[1 + np.exp(9) / 2] * 2, 1, 4)
    expected = oracle.logpdf(3.01), oracle.entropy(), 1
    np.testing.assert_allclose(np.ravel(terms(tf.constant([[-4.5]]))), expected, atol=1e-3)
