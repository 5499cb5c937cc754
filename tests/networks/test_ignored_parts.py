"""What a network asks for and training would ignore is refused, except in a stored run."""

import keras
import pytest
from gymnasium import spaces
from keras import layers

import tfppo
from tests.networks.tasks import box
from tests.networks.test_dropout import Late
from tfppo.envs.spec import Spec


class Penalised(keras.Layer):
    def call(self, x, training=False):
        if training:
            self.add_loss(keras.ops.mean(x))
        return x


class EarlyLogits(Late):
    def call(self, x):
        return {"features": x, "logits": x[:, :2]}


def with_head(name, size):
    return lambda x: {"features": x, name: layers.Dense(size)(x)}


class Calling(tfppo.Policy):
    def call(self, observation, state=None):
        return super().call(observation, state)


def policy(settings, kind=tfppo.Policy, **parts):
    return kind(Spec(box(3), spaces.Discrete(2)), tfppo.Config(nlstm=4, **settings), **parts)


GRU = {"memory": layers.GRUCell}
IGNORED = {
    "activity": ("add_loss", {"network": lambda: layers.Dense(4, activity_regularizer="l2")}),
    "add_loss": ("add_loss", {"network": Penalised}),
    "late add_loss": ("add_loss", {"network": lambda: Late(Penalised())}),
    "critic's add_loss": ("add_loss", {"critic": Penalised}),
    "values": ("Call it value,", {"network": with_head("values", 1)}),
    "Logit": ("Call it logits,", {"network": with_head("Logit", 2)}),
    "blind": ("logits before the memory", {"network": with_head("logits", 2), **GRU}),
    "half blind": ("logits before", {"network": lambda: EarlyLogits(layers.ReLU()), **GRU}),
    "cell's dropout": ("has dropout", {"memory": lambda: layers.GRUCell(4, dropout=0.1)}),
    "late moments": ("LayerNormal", {"network": lambda: Late(layers.BatchNormalization())}),
    "call": ("do not use Calling.call", {"kind": Calling}),
}


@pytest.mark.parametrize("case", IGNORED)
def test_it_is_refused_by_name(case):
    message, parts = IGNORED[case]
    with pytest.raises(tfppo.UsageError, match=message):
        policy({}, **parts)
    assert policy({"legacy_networks": True}, **parts).trainable_variables


def test_an_output_may_resemble_a_head_that_the_policy_has_no_use_for():
    made = policy({}, network=with_head("means", 1))
    assert list(made.forward(made.examples(2), []).extras) == ["means"]
