"""What may change between, and during, calls of `learn`."""

import concurrent.futures

import keras
import numpy as np
import pytest

import tfppo
from tests.playground import STEPS, Walk, assert_same_agents, bare, column, tiny, weights
from tests.ppo.toys import flat

pytestmark = pytest.mark.usefixtures("empty_exports")


def trainable(agent):
    return flat(agent.policy.trainable_variables)


def test_configure_takes_effect_without_tracing_again():
    agent = tfppo.PPO(Walk, bare(eager=False, xla=False, log_interval=1)).learn(STEPS)
    before = trainable(agent)
    agent.config = agent.config.replace(lr=0)
    np.testing.assert_equal(trainable(agent.learn(STEPS)), before)
    agent.configure(lr=0.01, cliprange=0.1, ent_coef=0.5, vf_coef=1, max_grad_norm=None)
    assert not np.array_equal(trainable(agent.learn(STEPS)), before)
    assert [row["misc/lr"] for row in agent.history[1:]] == pytest.approx([0, 0.01])
    assert agent.learner.program.traces == 1


@pytest.mark.parametrize("by_assignment", [False, True])
def test_a_rate_that_is_configured_is_not_adapted_by_the_preset(by_assignment):
    agent = tfppo.PPO("Pendulum-v1", tfppo.Config(preset="mujoco", lam=0.9).replace(**bare().given))
    agent.learn(2 * STEPS)
    assert agent.learner.rate_factor != 1
    if by_assignment:
        agent.config = agent.config.replace(lr=1e-5)
    else:
        agent.configure(lr=1e-5)
    agent.configure(log_interval=1)
    rates = [row["misc/lr"] for row in agent.learn(2 * STEPS).history[-2:]]
    assert rates == pytest.approx([1e-5, 1e-5])


def test_a_setting_that_cannot_change_is_refused_by_name():
    agent = tfppo.PPO(Walk, tiny())
    with pytest.raises(tfppo.UsageError, match="`num_hidden` cannot change"):
        agent.configure(lr=0, num_hidden=9)
    assert agent.config.lr(1) > 0


def test_a_schedule_is_called_at_each_update():
    rate = [0.01]

    def halve(agent, statistics):
        rate[0] /= 2

    config = bare(lr=lambda remaining: rate[0], log_interval=1)
    agent = tfppo.PPO(Walk, config).learn(3 * STEPS, callbacks=halve)
    assert [row["misc/lr"] for row in agent.history] == pytest.approx([0.01, 0.005, 0.0025])


def test_layers_freeze_and_thaw_and_resume_so(tmp_path):
    def network():
        return keras.Sequential([keras.layers.Dense(4, "tanh", trainable=False)])

    config = bare(eager=False, xla=False, recompute_advantages=False)
    agent = tfppo.PPO(Walk, config, policy=(model := network()))
    moved = []
    for thawed in (False, True, False):
        model.layers[0].trainable, before = thawed, flat(model.weights)
        agent.learn(STEPS)
        moved.append(not np.array_equal(flat(model.weights), before))
    assert moved == [False, True, False]

    model.layers[0].trainable = True
    agent.save(tmp_path / "agent")
    loaded = tfppo.PPO.load(tmp_path / "agent", Walk, policy=network())
    assert len(loaded.policy.trainable_variables) == len(agent.policy.trainable_variables)
    assert_same_agents(loaded, agent)


def test_learning_in_a_loop_or_after_a_finished_run_keeps_learning(tmp_path):
    agent = tfppo.PPO(Walk, bare(lr="lambda f: 0.01*f", log_interval=1))
    for _ in range(2):
        agent.learn(2 * STEPS)
    assert [row["misc/lr"] for row in agent.history] == pytest.approx([0.01, 0.005] * 2)

    config = agent.config.replace(num_timesteps=STEPS, log_path=tmp_path)
    tfppo.PPO(Walk, config).learn()
    loaded = tfppo.PPO.load(tmp_path, Walk).learn(2 * STEPS)
    assert [row["misc/lr"] for row in loaded.history] == pytest.approx([0.01, 0.01, 0.005])


def test_history_is_progress_csv_also_after_a_resume(tmp_path):
    config = bare(log_path=tmp_path, log_interval=2, resume=True)
    tfppo.PPO(Walk, config).learn(3 * STEPS)
    agent = tfppo.PPO(Walk, config).learn(STEPS)
    for name in ("misc/nupdates", "loss/value_loss"):
        assert [row[name] for row in agent.history] == pytest.approx(column(tmp_path, name))


def test_advantages_that_the_user_wrote_are_kept():
    class Write(tfppo.Callback):
        def on_rollout(self, agent):
            agent.buffer.write("advantage", mine)

    mine = np.arange(STEPS, dtype="f4").reshape(12, 2)
    config = tiny(noptepochs=3, recompute_advantages=True, normalize_rewards=False)
    agent = tfppo.PPO(Walk, config, callbacks=Write()).learn(STEPS)
    np.testing.assert_equal(agent.buffer.read("advantage").numpy(), mine)
    assert agent.buffer.read("target").numpy().any()


def test_valuenorm_clips_no_value_before_the_first_step():
    def value_loss(clip_value):
        config = tiny(value_normalizer="valuenorm", reward_scale=50, normalize_rewards=False)
        config = config.replace(clip_value=clip_value, nminibatches=1)
        return tfppo.PPO(Walk, config).learn(STEPS).history[0]["loss/value_loss"]

    assert value_loss(True) == pytest.approx(value_loss(False), rel=1e-5)


def test_equal_configs_are_interchangeable():
    assert tfppo.Config(lr="3e-4") == tfppo.Config(lr=3e-4)
    assert tfppo.Config(lr=3e-4) != tfppo.Config()  # The preset's rate is another.


def test_threads_that_cannot_apply_are_warned_of():
    tfppo.PPO(Walk, tiny())
    with pytest.warns(UserWarning, match="threads=7` has no effect"):
        tfppo.PPO(Walk, tiny(threads=7))


def test_agents_built_on_two_threads_equal_those_built_alone():
    def build(seed):
        return weights(tfppo.PPO(Walk, tiny(seed=seed, num_layers=4)))

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        together = list(pool.map(build, (1, 2)))
    np.testing.assert_equal(together, [build(1), build(2)])


def test_load_path_lists_what_differs_and_applies_a_new_deviation(tmp_path, capsys):
    source = tiny(gamma=0.9, env_kwargs={"g": 9}, initial_log_std=-2, log_path=tmp_path / "a")
    tfppo.PPO("Pendulum-v1", source).learn(STEPS)
    config = tiny(load_path=tmp_path / "a", initial_log_std=0, log_path=tmp_path / "b")
    agent = tfppo.PPO(config=config.replace(env_kwargs={"max_episode_steps": 5}))
    said = capsys.readouterr().err
    assert "(was 0.9)" in said
    assert '(was {"g": 9})' in said
    assert agent.policy.experts[0].policy_head.log_std.numpy() == 0
    agent.learn(STEPS)
    assert "--reset_log_std=true" in (tmp_path / "b/config.flags").read_text()
