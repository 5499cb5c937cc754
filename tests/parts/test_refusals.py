"""A part that breaks its protocol is refused when the agent is made, by name."""

import functools

import keras
import pytest
import tensorflow as tf

import tfppo
from tests.networks.tasks import TINY, Noise, box
from tests.parts import own


def wide_mean(x):
    return {"features": x, "mean": keras.layers.Dense(5)(x)}


def only_a_mean(x):
    return {"mean": keras.layers.Dense(2)(x)}


def needless_logits(x):
    return {"features": x, "logits": keras.layers.Dense(2)(x)}


def two_values(x):
    return {"value": keras.layers.Dense(2)(x)}


class Forgetful(own.Cell):
    def call(self, x, states):
        output, states = super().call(x, states)
        return output, states[:1]


class Summed(own.Logistic):
    def log_prob(self, action):
        return tf.reduce_sum(super().log_prob(action), axis=1)


class Unseeded(own.Logistic):
    def sample(self, noise):
        return self.mean + tf.random.normal(self.mean.shape)


class Unfinished(tfppo.Distribution):
    def mode(self):
        return self.mean


def averaged(rows, outputs):
    return {"size": tf.reduce_mean(outputs.value)}


def centred(rows, outputs):
    mean = outputs.distribution.mode()["continuous"][:, 0]
    return {"size": 1e-3 * (mean - tf.reduce_mean(mean)) ** 2}


def by_chance(rows, outputs):
    return {"size": tf.nn.dropout(outputs.value, 1e-3)}


class Normalizing(own.PredictReward):
    def __init__(self):
        super().__init__()
        self.head = keras.Sequential([keras.layers.BatchNormalization(), self.head])


class Adding(own.PredictReward):
    def call(self, rows, outputs):
        self.add_loss(tf.reduce_sum(outputs.value))
        return super().call(rows, outputs)


def bare(rows, outputs):
    return outputs.value


def misspelt(rows, outputs):
    return {"size": outputs.extras["activty"]}


def no_optimizer():
    return "adam"


BROKEN = {
    r"wide_mean returns mean .*\[rows, 2\]": {"policy": wide_mean},
    r"only_a_mean returns only mean.*value": {"policy": only_a_mean},
    r"needless_logits returns logits": {"policy": needless_logits},
    r"two_values returns value .*\[rows, 1\]": {"critic": two_values},
    r"Forgetful returned states .*promises \[\[2, 3\], \[2, 2\]\]": {"memory": Forgetful},
    r"LSTM must be a Keras RNN cell": {"memory": keras.layers.LSTM},
    r"Summed returned .* from log_prob.*\[rows, controls\]": {"distribution": Summed},
    r"Unseeded draws random numbers": {"distribution": Unseeded},
    r"Unfinished lacks entropy, log_prob, sample": {"distribution": Unfinished},
    r"averaged returned the shape \[\] .*\[rows\]": {"losses": [averaged]},
    r"centred gives a row .* on other rows": {"losses": [centred]},
    r"by_chance gives a row .* on chance": {"losses": [by_chance]},
    r"Normalizing has a new BatchNormalization": {"losses": [Normalizing]},
    r"Adding uses add_loss": {"losses": [Adding]},
    r"bare returned a .*not a dict": {"losses": [bare]},
    r"misspelt reads outputs.extras.*activity": {"policy": own.Network, "losses": [misspelt]},
    r"no_optimizer must be a function": {"optimizer": no_optimizer},
    r"no_optimizer must take \(agent, statistics\)": {"callbacks": [no_optimizer]},
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_part_is_named(message):
    controls = 1 if BROKEN[message].get("policy") is own.Network else 2
    env = functools.partial(Noise, box(3), box(controls))
    with pytest.raises(tfppo.UsageError, match=message):
        tfppo.PPO(env, tfppo.Config(**TINY), **BROKEN[message])


def test_a_distribution_for_no_box_is_refused():
    with pytest.raises(tfppo.UsageError, match="for Box actions"):
        tfppo.PPO("CartPole-v1", tfppo.Config(**TINY), distribution=own.Logistic)
