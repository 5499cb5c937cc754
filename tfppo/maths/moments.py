"""Means and variances from sums, which add up over microbatches, rollouts and workers."""

import tensorflow as tf


def power_sums(x: tf.Tensor, weight: tf.Tensor, axis: int | list[int]) -> tf.Tensor:
    """Σw, Σwx and Σwx² over `axis`, in float64, stacked on a new first axis.

    Entries of weight 0 count for nothing, even if they are NaN.
    """
    weight = tf.cast(weight, tf.float64)
    x = tf.where(weight > 0, tf.cast(x, tf.float64), tf.zeros((), tf.float64))
    terms = (tf.broadcast_to(weight, tf.shape(x)), weight * x, weight * x * x)
    return tf.stack([tf.reduce_sum(term, axis) for term in terms])


def mean_and_variance(sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean and the population variance behind `power_sums`; 0 where there is no weight."""
    mean = tf.math.divide_no_nan(sums[1], sums[0])
    return mean, tf.maximum(tf.math.divide_no_nan(sums[2], sums[0]) - mean * mean, 0.0)
