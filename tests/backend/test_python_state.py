"""A Python value that traced code reads takes effect when it changes."""

import dataclasses
import functools
import sys
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tests.networks.tasks import TINY
from tfppo.backend.programs import Program

FACTOR = 2.0
HERE = sys.modules[__name__]


class Scale:
    factor = 2.0

    def __call__(self, x):
        return self._helper(x)

    def _helper(self, x):
        return self.factor * x


class Derived:
    def __init__(self):
        self._factor = 2.0

    @property
    def factor(self):
        return self._factor


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: float = 2.0


def by_global(x):
    return FACTOR * x


def attribute(patch):
    return (part := Scale()), lambda: setattr(part, "factor", 3.0)


def class_attribute(patch):
    return Scale()._helper, lambda: patch.setattr(Scale, "factor", 3.0)


def global_of_a_helper(patch):
    return lambda x: by_global(x), lambda: patch.setattr(HERE, "FACTOR", 3.0)


def module_attribute(patch):
    return lambda x: HERE.FACTOR * x, lambda: patch.setattr(HERE, "FACTOR", 3.0)


def closure(patch):
    factor = 2

    def change():
        nonlocal factor
        factor = 3

    return lambda x: factor * x, change


def nested_entry(patch):
    held = types.SimpleNamespace(table={"factors": [2.0]})
    return lambda x: held.table["factors"][0] * x, lambda: held.table["factors"].insert(0, 3.0)


def array_in_a_partial(patch):
    array = np.float32([2])
    return functools.partial(lambda x, by: by[0] * x, by=array), lambda: array.fill(3)


def behind_a_property(patch):
    held = Derived()
    return lambda x, held=held: held.factor * x, lambda: setattr(held, "_factor", 3.0)


def slot(patch):
    held = Slotted()
    return lambda x: held.factor * x, lambda: setattr(held, "factor", 3.0)


def replaced_tensor(patch):
    (part := Scale()).factor = tf.constant(2.0)
    return part, lambda: setattr(part, "factor", tf.constant(3.0))


def keras_layer(patch):
    model = keras.Sequential([keras.layers.Rescaling(2.0)])
    return model, lambda: setattr(model.layers[0], "scale", 3.0)


PLACES = [attribute, class_attribute, global_of_a_helper, module_attribute, closure, nested_entry]
PLACES += [array_in_a_partial, behind_a_property, slot, replaced_tensor, keras_layer]
ONE = np.ones((1, 1), np.float32)


def program_of(part, **options):
    return Program(part, parts=lambda: [part], **options)


@pytest.mark.parametrize("place", PLACES)
def test_a_change_costs_one_trace_and_takes_effect(place, monkeypatch):
    part, change = place(monkeypatch)
    program = program_of(part)
    assert [program(ONE), program(ONE)] == [2, 2]
    change()
    assert [program(ONE), program(ONE), program.traces] == [3, 3, 2]


def test_what_is_not_read_or_is_changed_by_the_part_itself_costs_no_trace():
    class Counting(Scale):
        calls = updates = 0

        def __call__(self, x):
            self.calls += 1
            return super().__call__(x)

        def on_update(self):
            self.updates += 1
            self.factor = float("2")

    programs = program_of(part := Counting()), program_of(part)
    for program in 3 * programs:
        program(ONE)
        part.on_update()
    assert part.calls == 2


def test_a_change_that_a_tf_function_would_hide_is_refused():
    part = Scale()
    program = program_of(tf.function(lambda x: part(x), autograph=False))
    program(ONE)
    part.factor = 3.0
    with pytest.raises(tfppo.UsageError, match=r"Scale.factor has changed.*keras.Variable"):
        program(ONE)


def test_a_schedule_inside_the_traced_code_is_refused():
    class Fading(Scale):
        def __call__(self, x):
            self.factor *= 0.5
            return super().__call__(x)

    with pytest.raises(tfppo.UsageError, match=r"Fading.factor is changed by.*callback"):
        program_of(Fading())(ONE)


def test_a_value_that_keeps_changing_is_named_and_leaves_xla():
    def part(x):
        compiled.append(tf.__internal__.get_enclosing_xla_context() is not None)
        return scale(x)

    scale, compiled = Scale(), []
    program = program_of(part, xla=lambda: True)
    with pytest.warns(UserWarning, match="Scale.factor keeps changing"):
        for scale.factor in range(13):
            assert program(ONE) == scale.factor
    assert compiled == [True] * 11 + [False] * 2


def test_a_callback_changes_every_kind_of_part_as_it_does_without_tracing():
    def weights(eager, changes):
        knob = types.SimpleNamespace(term=1.0, estimator=0.0, network=1.0, noise=1.0)

        class Network(keras.layers.Dense):
            def call(self, x):
                return knob.network * super().call(x)

        class Noisier(tfppo.distributions.Gaussian):
            def sample(self, noise):
                return self.mean + knob.noise * noise.normal()

        def term(rows, outputs):
            return {"size": knob.term * outputs.value**2} | (
                {"late": outputs.value} if knob.term > 1 else {}
            )

        def estimator(rollout):
            return tfppo.advantages.gae(rollout.replace(reward=rollout.reward + knob.estimator))

        settings = {"eager": eager, "xla": False, "preset": "ppo2", "optimizer": "sgd", "lr": 0.1}
        parts = {"losses": [term], "advantage": estimator, "distribution": Noisier}
        config = tfppo.Config(**settings, nsteps=16, nminibatches=1, noptepochs=1, seed=0)
        agent = tfppo.PPO("Pendulum-v1", config, policy=lambda: Network(2), **parts)
        agent.learn(16, callbacks=lambda *_: vars(knob).update(changes)).learn(16)
        return np.concatenate([x.ravel() for x in agent.policy.get_weights()])

    changes = {"term": 3.0, "estimator": 5.0, "network": 0.5, "noise": 2.0}
    expected = weights(True, changes)
    np.testing.assert_allclose(weights(False, changes), expected, atol=1e-5)
    assert np.abs(weights(True, {}) - expected).max() > 1e-3


def test_a_tensor_environment_follows_a_global(monkeypatch):
    class Paying(tfppo.TensorEnv):
        observation_space = action_space = tfppo.make_envs("Pendulum-v1").spec.action_space

        def initial(self, seed, count):
            return tf.zeros((count, 1))

        def observe(self, state):
            return state

        def transition(self, state, action, seed):
            return state, state[:, 0] + FACTOR, state[:, 0] == 0

    agent = tfppo.PPO(Paying, tfppo.Config(**TINY | {"eager": False, "xla": False}))
    for factor in (2.0, 3.0):
        monkeypatch.setattr(HERE, "FACTOR", factor)
        agent.collector.collect(16, estimate=False)
        assert {episode.reward for episode in agent.collector.episodes} == {factor}
