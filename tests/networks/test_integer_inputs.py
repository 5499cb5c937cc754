"""Tokens, and when the user's network gets integers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from keras import layers

import tfppo
from tests.networks.tasks import seeing
from tests.ppo.test_microbatching import assert_same
from tests.ppo.toys import parts
from tfppo.envs.spec import Spec

TOKENS = spaces.Box(0, 49, (3,), np.int32)


def embedding():
    return keras.Sequential([layers.Embedding(50, 4), layers.Flatten()])


class Untyped(keras.Layer):
    def call(self, x):
        return x * 0.5


class OneHot(keras.Layer):
    def call(self, x):
        return tf.one_hot(x, 50)


class OwnDense(layers.Dense):
    """Not one of Keras' own."""


class Compiled(keras.Layer):
    def call(self, x):
        return tf.function(lambda ids: tf.one_hot(ids, 50))(x)


class Bits(keras.Layer):
    def call(self, x):
        return tf.cast(tf.bitwise.bitwise_and(x, 1), tf.float32)


def declared():
    x = keras.Input((3,), dtype="int32")
    return keras.Model(x, layers.Dense(4)(x))


def tokens_and_numbers(inputs):
    words = layers.Flatten()(layers.Embedding(50, 4)(inputs["observation_words"]))
    return layers.Concatenate()([words, layers.Dense(4)(inputs["observation_other"])])


BYTES = spaces.Box(0, 49, (3,), np.uint8)
#: The space, the network, and whether each input arrives as integers: now, and with tfppo 0.2.
CASES = {
    "embedded": (TOKENS, embedding, [True], [True]),
    "one_hot": (TOKENS, OneHot, [True], [True]),
    "keras one_hot": (TOKENS, lambda ids: keras.ops.one_hot(ids, 50), [True], [True]),
    "in a function": (TOKENS, Compiled, [True], [True]),
    "bitwise": (TOKENS, Bits, [True], [True]),
    "category": (spaces.Discrete(50), embedding, [True], [True]),
    "bytes": (BYTES, lambda ids: layers.Embedding(50, 4)(ids), [True], [True]),
    "huge": (
        spaces.MultiDiscrete([30000] * 64),
        lambda: layers.Embedding(30000, 2),
        [True],
        [True],
    ),
    "category to one_hot": (
        spaces.Discrete(50),
        lambda ids: keras.ops.one_hot(ids, 50),
        [True],
        [False],
    ),
    "compared": (TOKENS, lambda x: keras.ops.equal(x, 3), [True], [False]),
    "small category": (spaces.Discrete(50), Untyped, [False], [False]),
    "large category": (spaces.Discrete(2000), Untyped, [False], [False]),
    "numbers": (TOKENS, lambda x: layers.Dense(4)(x), [False], [False]),
    "floats only": (TOKENS, Untyped, [False], [False]),
    "own layer": (TOKENS, lambda: OwnDense(4), [False], [True]),
    "beside numbers": (
        spaces.Dict(other=TOKENS, words=TOKENS),
        tokens_and_numbers,
        [False, True],
        [True, True],
    ),
    "beside a category": (
        spaces.Dict(other=spaces.Discrete(3), words=spaces.Discrete(50)),
        tokens_and_numbers,
        [False, True],
        [True, True],
    ),
}


def as_integers(space, network, **settings):
    spec = Spec(space, spaces.Discrete(3))
    policy = tfppo.Policy(spec, tfppo.Config(normalize_observations=True, **settings), network)
    raw = policy.examples(4)
    prepared = policy.prepare({key: tf.constant(x) for key, x in raw.items()})
    for key, x in prepared.items():
        assert x.dtype.is_floating or (x == raw[key].reshape(4, -1)).numpy().all()
    return [x.dtype.is_integer for x in prepared.values()]


@pytest.mark.parametrize("case", CASES)
def test_a_network_gets_as_integers_what_it_uses_as_integers(case):
    space, network, now, before = CASES[case]
    assert as_integers(space, network) == now
    assert as_integers(space, network, legacy_networks=True) == before


def test_an_input_that_is_declared_an_integer_is_one():
    assert as_integers(TOKENS, declared) == [True]


def test_integers_can_be_switched_off():
    assert as_integers(TOKENS, embedding, integer_inputs=False) == [False]


@pytest.mark.parametrize(
    ("space", "network", "rows"),
    [
        (TOKENS, embedding, 50),
        (spaces.MultiDiscrete([30000] * 16), None, 30000),
        (spaces.MultiDiscrete([2000, 100], start=[5, -3]), None, 2100),
    ],
    ids=["own", "shared", "apart"],
)
def test_an_embedding_learns_the_rows_that_were_used_in_any_microbatch(space, network, rows):
    collector, learner = parts(seeing(space), network, nsteps=4)
    whole = learner.gradient()
    (table,) = (x.numpy() for x in whole[0] if x.shape[0] == rows)
    ids = collector.buffer.read("observation/observation").numpy()
    ids = ids + np.array([-5, 2003]) if rows == 2100 else ids
    np.testing.assert_array_equal(np.flatnonzero(table.any(axis=1)), np.unique(ids))
    assert_same(collector, whole, microbatch_size=5)
