import functools

import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tests.ppo.toys import Constant, Mortals, Noise, drift, flat, parts
from tfppo.rollouts import batches

THREE_TASKS = {"env": functools.partial(Noise, 3), "num_experts": 3, "noptepochs": 1}


def values_of(policy, observation):
    return policy(np.array(observation, np.float32)).value.numpy()


@pytest.mark.parametrize(
    "settings", [{}, {"network": "gru", "chunk_length": 5, "memory_layers": 2}]
)
@pytest.mark.quick("settings1")
def test_the_first_ratio_is_one_although_normalisers_move(settings):
    collector, learner = parts(normalize_observations=True, noptepochs=1, lr=0.01, **settings)
    for _ in range(2):
        assert learner.update()["loss/approxkl"] < 1e-10
        collector.collect(64)
    normalizer = learner.policy.experts[0].preprocessors["observation"].normalizer
    np.testing.assert_allclose(normalizer.shift.numpy(), [0, 5, 5], atol=0.5)


def test_a_remainder_is_spread_over_the_minibatches():
    _, learner = parts(num_env=1, nsteps=65, minibatch_size=64, noptepochs=3)
    plan = learner._plan(learner._hyperparameters(1.0), None)
    for order, minibatch_of in zip(plan.order, plan.minibatch_of, strict=True):
        assert sorted(order) == list(range(65))
        assert np.bincount(minibatch_of).tolist() == [32, 33]
    assert not np.array_equal(plan.order[0], plan.order[1])
    statistics = learner.update()
    assert statistics["misc/optimizer_steps"] == 6
    assert np.isfinite(list(statistics.values())).all()


def test_chunks_stay_in_their_lane_and_skip_padding():
    valid = np.arange(5)[:, None] < [5, 2, 0]
    assert batches.occupied_chunks(valid, 2).tolist() == [0, 1, 3, 6]


@pytest.mark.parametrize("eager", [True, False])
@pytest.mark.quick("True")
def test_a_non_finite_term_is_named_and_the_update_undone(eager):
    settings = {"normalize_observations": True, "value_normalizer": "popart", "nminibatches": 4}
    collector, learner = parts(eager=eager, noptepochs=1, **settings)
    learner.update()
    log_prob = collector.buffer.read("log_prob").numpy()
    log_prob[9, 2] = np.nan
    collector.buffer.write("log_prob", log_prob)
    everything = [*learner.policy.weights, *learner.optimizer.variables]
    before = flat(everything)
    with pytest.raises(tfppo.NonFiniteError, match="non-finite policy_loss and"):
        learner.update()
    np.testing.assert_array_equal(flat(everything), before)


def test_an_overflowing_value_loss_is_named():
    _, learner = parts(functools.partial(Constant, 1e30), noptepochs=1, normalize_advantages=False)
    with pytest.raises(tfppo.NonFiniteError, match="value_loss"):
        learner.update()


@pytest.mark.parametrize("eager", [True, False])
@pytest.mark.quick("False")
def test_target_kl_stops_before_the_offending_step(eager):
    _, learner = parts(target_kl=1e-7, lr=0.01, noptepochs=5, eager=eager)
    _, once = parts(lr=0.01, noptepochs=1)
    assert learner.update()["misc/optimizer_steps"] == 1
    once.update()
    np.testing.assert_allclose(flat(learner.policy.weights), flat(once.policy.weights), atol=1e-5)


def test_schedules_and_varying_episodes_do_not_retrace():
    schedules = {"lr": "lambda f: 1e-3*f", "cliprange": lambda f: 0.1 + 0.1 * f}
    collector, learner = parts(nepisodes=7, minibatch_size=16, eager=False, **schedules)
    steps = set()
    for remaining in np.linspace(1, 0, 20):
        collector.collect(num_episodes=7)
        statistics = learner.update(remaining)
        steps.add(statistics["misc/optimizer_steps"])
        assert statistics["misc/lr"] == pytest.approx(1e-3 * remaining)
        assert statistics["misc/cliprange"] == pytest.approx(0.1 + 0.1 * remaining)
    assert len(steps) > 2
    assert learner.program.traces == collector.value_passes["policy"].estimate_program.traces == 1


@pytest.mark.parametrize("normalizer", ["none", "valuenorm", "popart"])
@pytest.mark.quick("popart")
def test_the_value_under_a_time_limit_tends_to_the_endless_sum(normalizer):
    settings = {"gamma": 0.9, "lr": "lambda f: 0.02*f", "noptepochs": 10, "clip_value": False}
    collector, learner = parts(Constant, value_normalizer=normalizer, eager=False, **settings)
    for remaining in np.linspace(1, 0, 100):
        collector.collect(64)
        learner.update(remaining)
    assert values_of(learner.policy, [[1]]) == pytest.approx(10, abs=0.1)


def test_an_entropy_bonus_alone_leaves_log_std_bounded():
    _, learner = parts(functools.partial(Constant, 0.0), ent_coef=10, lr=1, noptepochs=6)
    learner.update()
    assert learner.policy.experts[0].policy_head.log_std.numpy() == 2


def test_popart_keeps_the_values_and_valuenorm_does_not():
    seen, moved = [[0, 4, 5], [0, 7, 1]], {}
    for kind in ("popart", "valuenorm"):
        collector, learner = parts(value_normalizer=kind, lr=0, noptepochs=1, reward_scale=100)
        before = values_of(learner.policy, seen)
        learner.update()
        normalizer, targets = (
            learner.policy.experts[0].value_head.normalizer,
            collector.buffer["target"],
        )
        assert normalizer.shift.numpy() == pytest.approx(np.mean(targets), rel=1e-4)
        assert 1 / normalizer.scale.numpy() == pytest.approx(np.std(targets), rel=1e-4)
        moved[kind] = np.abs(values_of(learner.policy, seen) - before).max()
    assert moved["popart"] < 1e-3 < 10 < moved["valuenorm"]


def test_rewards_are_divided_by_the_deviation_of_the_running_return():
    collector, learner = parts(Constant, normalize_rewards=True, gamma=0.5, nsteps=8, num_env=1)
    learner.update_normalizers()
    rollout = collector.collect(8)
    running = [1, 1.5, 1.75, 1.875, 1.9375] * 4
    np.testing.assert_allclose(rollout.reward[:, 0], 1 / np.std(running[:8]), rtol=1e-5)
    np.testing.assert_allclose(rollout.extras["running_return"][:, 0], running[8:16])


@pytest.mark.parametrize("eager", [True, False])
@pytest.mark.quick("True")
def test_experts_without_rows_or_permission_do_not_move(eager):
    collector, learner = parts(normalize_observations=True, eager=eager, **THREE_TASKS)
    experts = learner.policy.experts

    def moved(**arguments):
        before = [flat(expert.weights) for expert in experts]
        learner.update(**arguments)
        return [
            not np.array_equal(flat(e.weights), b) for e, b in zip(experts, before, strict=True)
        ]

    assert moved() == [True, True, True]  # Now all three have momentum.
    assert moved(experts=[1]) == [False, True, False]
    collector.buffer.write("valid", collector.buffer.read("expert") != 2)
    assert moved() == [True, True, False]


def test_only_the_train_experts_learn_until_that_is_changed():
    collector, learner = parts(train_experts="0,2", **THREE_TASKS)

    def moved():
        before = [flat(expert.weights) for expert in learner.policy.experts]
        learner.update()
        after = [flat(expert.weights) for expert in learner.policy.experts]
        return [i for i in range(3) if not np.array_equal(before[i], after[i])]

    assert moved() == [0, 2]
    learner.config = collector.config.replace(train_experts="1")
    assert moved() == [1]


@pytest.mark.parametrize("active_only", [False, True])
def test_value_active_only_leaves_the_dead_out_of_the_value_loss(active_only):
    collector, learner = parts(Mortals, team_reward=True, value_active_only=active_only)
    valid, active, value, target = (
        collector.buffer.read(key).numpy() for key in ("valid", "active", "value", "target")
    )
    assert (valid & ~active).any()
    expected = 0.5 * np.mean((value - target)[valid & (active | (not active_only))] ** 2)
    assert learner.statistics()["loss/value_loss"] == pytest.approx(expected, rel=1e-4)


def test_each_expert_has_its_own_mean_and_coefficients():
    collector, learner = parts(max_grad_norm=None, **THREE_TASKS)
    drift(learner.policy)

    def by_expert(**settings):
        gradient, _ = tfppo.Learner(collector, collector.config.replace(**settings)).gradient()
        return flat(gradient).reshape(3, -1)

    plain = by_expert()
    np.testing.assert_allclose(by_expert(expert_loss_coefs="2,1,0"), plain * [[2], [1], [0]], 1e-4)
    apart = by_expert(expert_policy_coefs="0,0,0") + by_expert(expert_vf_coefs="0,0,0")
    np.testing.assert_allclose(apart, plain, atol=1e-5)
    bonus = by_expert(expert_ent_coefs="0,1,0") - plain
    assert np.abs(bonus).max(axis=1).astype(bool).tolist() == [False, True, False]
    # Neither the others' rows nor their advantages matter to expert 0.
    collector.buffer.write("valid", collector.buffer.read("expert") == 0)
    np.testing.assert_allclose(by_expert()[0], plain[0], atol=1e-5)


def test_the_critic_can_have_its_own_rate():
    _, learner = parts(value_network="copy", lr=0, critic_lr=0.01, noptepochs=1)
    expert = learner.policy.experts[0]
    layers = expert.actor, expert.policy_head, expert.critic, expert.value_head
    before = [flat(layer.weights) for layer in layers]
    learner.update()
    steps = [np.abs(flat(x.weights) - old).max() for x, old in zip(layers, before, strict=True)]
    assert steps == pytest.approx([0, 0, 0.01, 0.01], rel=0.01)


def test_estimating_again_sees_the_current_networks():
    seen = []

    def spy(rollout, gamma):
        seen.append(
            [x.numpy() for x in (rollout.value, rollout.current_log_prob, rollout.log_prob)]
        )
        return tfppo.advantages.vtrace(rollout, gamma)

    collector, learner = parts(advantage=spy, recompute_advantages=True, noptepochs=2, lr=0.01)
    _, once = parts(advantage=spy, noptepochs=1, lr=0.01)
    once.update()
    learner.update()
    first, _, again = seen
    observations = collector.buffer.read("observation/observation").numpy().reshape(64, 3)
    np.testing.assert_allclose(again[0].ravel(), values_of(once.policy, observations), atol=1e-5)
    assert np.array_equal(first[1], first[2]) and not np.allclose(again[1], again[2], atol=1e-3)
    np.testing.assert_array_equal(collector.buffer.read("value"), first[0])


def test_an_own_estimator_may_branch_and_leave_xla():
    def estimator(rollout):
        reward = tf.numpy_function(np.abs, [rollout.reward], tf.float32)
        if tf.reduce_sum(reward) > 0:
            reward *= 2
        return reward, rollout.value

    collector, learner = parts(advantage=estimator, recompute_advantages=True, eager=False)
    assert learner.update()["misc/optimizer_steps"] == 4
    buffer = collector.buffer
    np.testing.assert_allclose(buffer.read("advantage"), 2 * np.abs(buffer.read("reward")))


@pytest.mark.parametrize("name", ["nstep", "vtrace"])
@pytest.mark.quick("vtrace")
def test_the_named_estimators_compile_into_the_update(name):
    settings = {"recompute_advantages": True, "gamma": 0.8, "nstep_horizon": 2, "lr": 0}
    envs = parts(**settings)[0].envs
    config = envs.config.replace(advantage=name, eager=False)
    collector = tfppo.Collector(envs, tfppo.Policy(envs.spec, config), config)
    rollout = collector.collect(64)
    tfppo.Learner(collector).update()
    own = {"nstep": {"horizon": 2}, "vtrace": {}}[name]
    expected, _ = getattr(tfppo.advantages, name)(rollout, 0.8, **own)
    np.testing.assert_allclose(rollout.extras["advantage"], expected, atol=1e-4)
