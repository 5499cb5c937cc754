import numpy as np
import tensorflow as tf

from tfppo.maths import losses
from tfppo.maths.moments import mean_and_variance, power_sums


def test_the_surrogate_is_pessimistic_and_clips_each_group():
    ratio = tf.constant([[1.5, 1.0], [1.5, 1.0], [0.5, 1.1], [0.5, 0.5]])
    loss = losses.clipped_surrogate(tf.math.log(ratio), tf.constant([2.0, -2, 2, -2]), 0.2)
    np.testing.assert_allclose(loss, [-2 * 2.2, 2 * 2.5, -2 * 1.6, 2 * 1.6], 1e-6)


def test_a_huge_ratio_has_a_finite_gradient():
    log_ratio = tf.Variable([[110.0], [110.0], [-110.0]])
    with tf.GradientTape() as tape:
        loss = losses.clipped_surrogate(log_ratio, tf.constant([1.0, -1, 1]), 0.2)
    assert np.isfinite(loss).all()
    assert np.isfinite(tape.gradient(loss, log_ratio)).all()


def test_value_losses_by_hand():
    value, target, old = tf.constant([[3.0, 1.0], [4.0, 5.0], [0.0, 1.5]])
    np.testing.assert_allclose(losses.value_loss(value, target, old), [0.5, 8])
    np.testing.assert_allclose(losses.value_loss(value, target, old, 1.0), [4.5, 8])
    np.testing.assert_allclose(losses.value_loss(value, target, old, None, 2.0), [0.5, 6])


def test_weighted_moments_add_up_and_skip_weightless_entries():
    left = power_sums(tf.constant([1.0, 3.0, np.nan]), tf.constant([1.0, 2.0, 0.0]), 0)
    right = power_sums(tf.constant([9.0]), tf.constant([1.0]), 0)
    np.testing.assert_allclose(mean_and_variance(left + right), [4, np.var([1, 3, 3, 9])])
