"""The transformer's two paths agree, and long chunks give one gradient however they are cut."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tests.networks import tasks
from tests.playground import assert_same_agents
from tests.ppo.test_microbatching import assert_same
from tests.ppo.toys import Mortals, Noise, drift, parts
from tfppo.networks.layer import seeded
from tfppo.networks.memory.recurrent import RecurrentCore
from tfppo.networks.memory.state_history import StateHistory
from tfppo.networks.memory.transformer import Transformer

SMALL = {"memory_cell": "transformer", "nlstm": 4, "memory_heads": 2, "memory_window": 3}
KINDS = {
    "chunks": {"chunk_length": 5, "memory_layers": 2},
    "experts": {"env": functools.partial(Noise, 2), "num_experts": 2, "chunk_length": 4},
    "mappo": {"env": Mortals, "team_reward": True, "num_env": 1},
    "episodes": {"nepisodes": 4, "value_network": "copy"},
}


def sequence(seed=0):
    rng = np.random.default_rng(seed)
    with seeded(np.random.SeedSequence(seed)):  # Some weights leave all four ReLUs off.
        core = RecurrentCore(Transformer(4, window=3, heads=2), 5)
    x = rng.normal(size=(9, 2, 5)).astype("f4")
    start = rng.normal(size=(2, 3, 5)).astype("f4")
    start[..., -1] = 1
    return core, x, tf.constant(start.reshape(2, -1)), rng.random((9, 2))


def test_a_whole_sequence_is_its_steps_one_by_one():
    core, x, start, chance = sequence()
    first, advance = chance > 0.8, (chance < 0.6) | (chance > 0.9)
    outputs, (records,) = core(x.reshape(18, 5), [start], tf.constant(first), tf.constant(advance))
    history, state = StateHistory([3], [start], [tf.reshape(records, (9, 2, -1))]), start
    for t in range(9):
        state = tf.where(first[t, :, None], 0.0, state)
        output, (state,) = core(tf.constant(x[t]), [state], None, tf.constant(advance[t]))
        np.testing.assert_allclose(outputs[2 * t : 2 * t + 2], output, atol=1e-5)
        (recalled,) = history.after(tf.constant([t, t]), tf.range(2))
        np.testing.assert_allclose(recalled, state, atol=1e-5)


def test_a_step_attends_to_its_window_and_never_across_a_start():
    core, x, start, _ = sequence()
    first = np.zeros((9, 2), bool)
    first[7, 1] = True
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(x))
        last = core(tf.reshape(x, (18, 5)), [start], tf.constant(first), None)[0][-2:]
    seen = tape.gradient(last, x).numpy().any(axis=-1)
    assert [np.flatnonzero(lane).tolist() for lane in seen.T] == [[5, 6, 7, 8], [7, 8]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.quick("experts", "mappo")
def test_the_first_ratio_is_one_and_microbatches_are_exact(kind):
    steps = None if kind == "episodes" else 6
    collector, learner = parts(**SMALL | {"nsteps": steps, "num_env": 2} | KINDS[kind])
    assert not any(key.startswith("state/") for key in collector.buffer)
    assert learner.gradient()[1]["loss/approxkl"] < 1e-10
    drift(learner.policy)
    assert_same(collector, learner.gradient(), microbatch_size=3)


def test_the_buffer_has_the_probabilities_and_values_of_acting_step_by_step():
    env = functools.partial(tasks.Noise, tasks.box(2), tasks.spaces.Discrete(3))
    settings = {"chunk_length": 3, "microbatch_size": 2, "nsteps": 5, "num_env": 2}
    collector, _ = parts(env, **SMALL | settings, policy_gain=3)
    policy, state = collector.value_passes["policy"].policy, collector.players["policy"].state[0]
    rollout = collector.collect(10)
    for t in range(5):
        state = np.where(rollout.first[t][:, None], 0, state)
        seen = policy(rollout.observation["observation"][t], [tf.constant(state)])
        log_prob = policy.distribution(seen.parameters).log_prob(
            {"discrete": rollout.action["discrete"][t]}
        )
        np.testing.assert_allclose(rollout.log_prob[t, :, 0], log_prob, atol=1e-5)
        np.testing.assert_allclose(rollout.value[t], seen.value, atol=1e-5)
        state = seen.state[0].numpy()
    final = policy(collector.envs.time_steps["policy"].inputs, [tf.constant(state)]).value
    going = ~collector.envs.time_steps["policy"].first
    np.testing.assert_allclose(rollout.next_value[4][going], final[going], atol=1e-5)


@pytest.mark.parametrize("eager", [True, False])
@pytest.mark.quick("True")
def test_it_trains_in_segments_resumes_and_exports(eager, tmp_path):
    env = functools.partial(tasks.Noise, tasks.box(2), tasks.spaces.Discrete(3), "info")
    settings = SMALL | {"value_network": "shared", "recompute_advantages": False, "num_layers": 0}
    settings |= {"nsteps": 5, "microbatch_size": 3, "num_timesteps": 20}
    agent = tasks.tiny(env, **settings, eager=eager).learn(10)
    assert agent.history[0]["loss/approxkl"] < 1e-10
    agent.save(tmp_path / "saved")
    assert_same_agents(tfppo.PPO.load(tmp_path / "saved", env).learn(), agent.learn())
    agent.export(tmp_path / "1")
    inputs, expected = tasks.exchange(agent, env(), 3)
    served = tf.saved_model.load(str(tmp_path / "1")).signatures["serving_default"]
    tasks.assert_same(served(**inputs), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory_window": 8}, "is for `memory_cell=transformer"),
        ({"impala_width": 2}, "is for `network=impala"),
        (SMALL | {"memory_heads": 3}, "multiple of `memory_heads"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, message):
    with pytest.raises(tfppo.UsageError, match=message):
        tasks.tiny("CartPole-v1", **settings)
