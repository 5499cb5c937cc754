"""Parts as a user would write them, for any spaces."""

import keras
import tensorflow as tf
from keras import layers

import tfppo


def _features(inputs, **options):
    flat = [layers.Flatten()(keras.ops.cast(x, "float32")) for x in keras.tree.flatten(inputs)]
    joined = keras.ops.tanh(keras.ops.concatenate(flat, axis=1))
    return layers.Dense(4, "tanh", **options)(joined)


def dense(inputs):
    return _features(inputs, kernel_regularizer="l2")


def dropout(inputs):
    return layers.Dropout(0.3)(_features(inputs))


def batch_norm(inputs):
    return layers.BatchNormalization(momentum=0.5)(_features(inputs))


def activity(inputs):
    return _features(inputs, activity_regularizer="l2")


def own_value(inputs):
    features = _features(inputs)
    return {"features": features, "value": layers.Dense(1)(features)}


def coupled(inputs):
    """A row depends on the others, so no microbatch can be exact."""
    features = _features(inputs)
    return features - keras.ops.mean(features, axis=0)


class Leaky(layers.Layer):
    state_size = (3, 2)

    def __init__(self, **options):
        super().__init__(**options)
        self.fast, self.slow = layers.Dense(3, "tanh"), layers.Dense(2, "tanh")

    def call(self, x, states):
        fast = self.fast(keras.ops.concatenate([x, *states], axis=1))
        return fast, [fast, 0.9 * states[1] + 0.1 * self.slow(fast)]


class Logistic(tfppo.Distribution):
    def sample(self, noise):
        u = noise.uniform()
        return self.mean + tf.exp(self.log_std) * (tf.math.log(u) - tf.math.log(1 - u))

    def mode(self):
        return self.mean

    def log_prob(self, action):
        z = (action - self.mean) * tf.exp(-self.log_std)
        return -z - 2 * tf.nn.softplus(-z) - self.log_std

    def entropy(self):
        return self.log_std + 2


def likelihood(rows, outputs):
    return {"likelihood": -0.1 * outputs.distribution.log_prob(rows.action)}


class PredictReward(layers.Layer):
    def __init__(self, rate, **options):
        super().__init__(**options)
        self.dropout, self.head = layers.Dropout(rate), layers.Dense(1)

    def call(self, rows, outputs):
        guess = self.head(self.dropout(outputs.features, training=True))[:, 0]
        return {"reward_error": 0.1 * (guess - rows.reward) ** 2}


def halved(rollout, gamma, lam):
    return tfppo.advantages.gae(rollout.replace(reward=0.5 * rollout.reward), gamma, lam)
