"""One part of each kind, as a user would write it, with public names only."""

import keras
import numpy as np
import tensorflow as tf

import tfppo


def joined(inputs):
    parts = inputs.values() if isinstance(inputs, dict) else [inputs]
    return keras.ops.concatenate([keras.ops.reshape(x, (-1, x.shape[-1])) for x in parts], axis=1)


class Network(keras.Model):
    """Has its own head for one control, and an output for a loss term."""

    def __init__(self):
        super().__init__()
        self.hidden = keras.layers.Dense(6, "elu")
        self.mean = keras.layers.Dense(1)

    def build(self, input_shape):
        pass

    def call(self, inputs):
        features = self.hidden(joined(inputs))
        return {"features": features, "activity": keras.ops.mean(features**2, axis=1)}

    def after_memory(self, outputs):
        return {"mean": self.mean(outputs["features"])}


def critic(inputs):
    return {"value": keras.layers.Dense(1)(keras.layers.Dense(5, "tanh")(joined(inputs)))}


class Cell(keras.layers.Layer):
    """Two states, of different sizes."""

    state_size = (3, 2)

    def __init__(self):
        super().__init__()
        self.fast, self.slow = keras.layers.Dense(3, "tanh"), keras.layers.Dense(2, "tanh")

    def build(self, input_shape):
        pass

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


class PredictReward(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.head = keras.layers.Dense(1)

    def call(self, rows, outputs):
        return {"reward_error": 0.1 * (self.head(outputs.features)[:, 0] - rows.reward) ** 2}


def quiet(rows, outputs):
    return {"activity": 0.3 * outputs.extras["activity"]}


def optimizer():
    return keras.optimizers.RMSprop(momentum=0.5)


class Anneal(tfppo.Callback):
    """Its state changes the run, so a resume that lost it would differ."""

    def __init__(self):
        self.factors = np.ones(1)

    def on_rollout(self, agent):
        self.factors = 0.5 * self.factors
        agent.buffer.write("reward", agent.buffer.read("reward") * float(self.factors[0]))

    def get_state(self):
        return {"factors": self.factors}

    def set_state(self, state):
        self.factors = state["factors"]


def everything():
    """Keyword arguments for `PPO`."""
    return {
        "policy": Network,
        "critic": critic,
        "memory": Cell,
        "distribution": Logistic,
        "losses": [PredictReward, quiet],
        "optimizer": optimizer,
        "callbacks": [Anneal()],
    }
