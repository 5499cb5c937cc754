"""PPO's loss terms and diagnostics, per row. None takes a mean: the learner weights the rows."""

import tensorflow as tf

#: Keeps the ratio, and with it the gradient, finite when an action's probability jumps.
_MAX_LOG_RATIO = 20.0


def clipped_surrogate(
    log_ratio: tf.Tensor, advantage: tf.Tensor, cliprange: tf.Tensor
) -> tf.Tensor:
    """The pessimistic policy loss (Schulman et al. 2017, eq. 7).

    `log_ratio` is [rows, groups] and `advantage` is [rows]. Each group is clipped on its own, and
    the groups are summed.
    """
    ratio, advantage = _ratio(log_ratio), advantage[:, None]
    clipped = tf.clip_by_value(ratio, 1.0 - cliprange, 1.0 + cliprange)
    return -tf.reduce_sum(tf.minimum(ratio * advantage, clipped * advantage), axis=-1)


def value_loss(
    value: tf.Tensor,
    target: tf.Tensor,
    old_value: tf.Tensor,
    cliprange: tf.Tensor | None = None,
    huber_delta: float | None = None,
) -> tf.Tensor:
    """Half the squared error, or Huber's loss. All arguments but the last two are [rows].

    With a `cliprange`, it is the worse of that and the loss of a value kept near `old_value`.
    """
    loss = _penalty(value - target, huber_delta)
    if cliprange is None:
        return loss
    kept_near = old_value + tf.clip_by_value(value - old_value, -cliprange, cliprange)
    return tf.maximum(loss, _penalty(kept_near - target, huber_delta))


def approximate_kl(log_ratio: tf.Tensor) -> tf.Tensor:
    """baselines' estimate of the divergence from the old policy: half the squared log-ratio."""
    return 0.5 * tf.square(log_ratio)


def is_clipped(log_ratio: tf.Tensor, cliprange: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.abs(_ratio(log_ratio) - 1.0) > cliprange, tf.float32)


def _ratio(log_ratio: tf.Tensor) -> tf.Tensor:
    return tf.exp(tf.minimum(log_ratio, _MAX_LOG_RATIO))


def _penalty(error: tf.Tensor, delta: float | None) -> tf.Tensor:
    if delta is None:
        return 0.5 * tf.square(error)
    near = tf.clip_by_value(error, -delta, delta)
    return near * (error - 0.5 * near)
