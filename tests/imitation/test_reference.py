"""The penalty on the KL to a frozen policy, and the rate that follows the KL to the old one."""

import keras
import numpy as np
import pytest

import tfppo
from tests.playground import STEPS, Walk, assert_same_agents, tiny
from tests.ppo.test_microbatching import assert_same
from tests.ppo.toys import Noise, drift


def test_the_penalty_is_the_kl_to_a_teacher_with_memory_and_needs_no_path_to_resume(tmp_path):
    teacher = tfppo.PPO(Noise, tiny(network="gru", nlstm=3, policy_gain=2, initial_log_std=-1))
    teacher.save(path := tmp_path / "teacher")
    agent = tfppo.PPO(Noise, tiny(kl_coef=0.5, reference_path=path, nsteps=6, num_timesteps=24))
    rollout, state, expected = agent.collector.collect(12), np.zeros((2, 3), "f4"), []
    for t in range(6):
        seen, mask = rollout.observation["observation"][t], rollout.action_mask[t]
        state = [np.where(rollout.first[t][:, None], 0, x) for x in (state if t else [state] * 2)]
        theirs, _, state = teacher.policy(seen, state)
        ours = agent.policy.distribution(agent.policy(seen).parameters, mask)
        expected.append(ours.kl(teacher.policy.distribution(theirs, mask)))
    whole = agent.learner.gradient()
    assert whole[1]["loss/reference_kl"] == pytest.approx(np.mean(expected), rel=1e-4)
    assert whole[1]["loss/reference_penalty"] == pytest.approx(0.5 * np.mean(expected), rel=1e-4)
    assert_same(agent.collector, whole, microbatch_size=5)

    agent.learn(12).save(tmp_path / "student")
    path.unlink()
    assert_same_agents(tfppo.PPO.load(tmp_path / "student", Noise).learn(), agent.learn())


@pytest.mark.parametrize("eager", [True, False])
@pytest.mark.quick("True")
def test_without_a_path_it_pulls_back_to_where_ppo_started(eager, tmp_path):
    config = tiny(kl_coef=1.0, lr=0, noptepochs=4, eager=eager, num_timesteps=10 * STEPS)
    config = config.replace(normalize_observations=False, recompute_advantages=False)
    agent = tfppo.PPO(Walk, config).learn(STEPS)
    assert agent.history[0]["loss/reference_kl"] == pytest.approx(0, abs=1e-6)
    drift(agent.policy, 0.5)
    agent.save(tmp_path / "saved")
    agent = tfppo.PPO.load(tmp_path / "saved", Walk) if eager else agent
    agent.configure(lr=0.03, kl_coef=100)
    kl = [row["loss/reference_kl"] for row in agent.learn(3 * STEPS).history]
    assert kl[3] < 0.2 * kl[1] and agent.history[3]["loss/reference_penalty"] == pytest.approx(
        100 * kl[3]
    )


def dropping():
    return keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dropout(0.5)])


def test_the_same_weights_with_dropout_have_no_kl(tmp_path):
    config = tiny(policy_gain=3, lr=0, normalize_observations=False)
    tfppo.PPO(Walk, config, policy=dropping).save(path := tmp_path / "teacher")
    config = config.replace(kl_coef=1, reference_path=path, load_path=path)
    agent = tfppo.PPO(Walk, config, policy=dropping).learn(STEPS)
    assert agent.history[0]["loss/reference_kl"] == pytest.approx(0, abs=1e-6)


def test_a_reference_that_cannot_serve_is_refused(tmp_path):
    other = tfppo.PPO(Noise, tiny(distribution="tanh"))
    other.save(tmp_path / "other")
    for env, message in [(Walk, "observation space"), (Noise, "distribution=tanh")]:
        with pytest.raises(tfppo.UsageError, match=message):
            tfppo.PPO(env, tiny(kl_coef=1, reference_path=tmp_path / "other"))
    with pytest.raises(tfppo.UsageError, match="began without a reference"):
        other.configure(kl_coef=1)
    with pytest.raises(tfppo.UsageError, match="keeps a reference"):
        tfppo.Learner(other.collector, other.config.replace(kl_coef=1))


@pytest.mark.parametrize(("target", "factor"), [(10.0, 1.5), (1e-15, 1 / 1.5)])
def test_the_rate_follows_the_kl_across_a_resume(target, factor, tmp_path):
    config = tiny(adaptive_kl=target, lr=0.01, num_timesteps=3 * STEPS)
    tfppo.PPO(Walk, config).learn(2 * STEPS).save(tmp_path / "saved")
    rates = [row["misc/lr"] for row in tfppo.PPO.load(tmp_path / "saved", Walk).learn().history]
    assert rates == pytest.approx([0.01, 0.01 * factor, 0.01 * factor**2])
