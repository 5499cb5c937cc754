"""A run's callbacks travel with it, or it refuses to learn."""

import signal

import numpy as np
import pytest

import tfppo
from tests.playground import BARE_FLAGS, STEPS, Walk, assert_same_agents, bare
from tfppo.cli import train


class Shape(tfppo.Callback):
    """Adds a bonus that halves with every rollout."""

    def __init__(self, bonus=1.0):
        self.bonus = bonus

    def on_rollout(self, agent):
        agent.buffer.write("reward", agent.buffer.read("reward") + self.bonus)
        self.bonus /= 2

    def get_state(self):
        return self.bonus

    def set_state(self, state):
        self.bonus = state


def watch(agent, statistics):
    statistics["seen"] = 1


def hang_up(agent, statistics):
    raise BrokenPipeError("the callback's own socket")


@pytest.fixture
def saved(tmp_path):
    tfppo.PPO(Walk, bare(), callbacks=[Shape(3.0)]).learn(STEPS).save(tmp_path / "agent")
    return tmp_path / "agent"


def test_learning_without_a_callback_is_refused_also_after_another_save(saved):
    loaded = tfppo.PPO.load(saved, callbacks=[watch])
    loaded.save(saved)
    for agent in (loaded, tfppo.PPO.load(saved)):
        with pytest.raises(tfppo.UsageError, match="not here now: Shape"):
            agent.learn(STEPS)


def test_it_can_be_given_again_to_load_or_to_learn(saved):
    first, second = Shape(7.0), Shape(7.0)
    tfppo.PPO.load(saved, callbacks=first).learn(STEPS)
    tfppo.PPO.load(saved).learn(STEPS, callbacks=second)
    assert first.bonus == second.bonus == 0.75


def test_it_can_be_dropped_on_purpose(saved):
    for agent in (
        tfppo.PPO.load(saved, callbacks=[]).learn(STEPS),
        tfppo.PPO.load(saved).learn(STEPS, callbacks=[]),
    ):
        assert agent.train_state().workers[0]["callbacks"] == []


def test_one_that_takes_no_arguments_comes_back_by_itself_beside_new_ones(tmp_path):
    tfppo.PPO(Walk, bare(), callbacks=Shape()).learn(STEPS).save(tmp_path / "agent")
    for callbacks in (None, [watch], [Shape()]):
        agent = tfppo.PPO.load(tmp_path / "agent", callbacks=callbacks).learn(STEPS)
        states = [each["state"] for each in agent.train_state().workers[0]["callbacks"]]
        assert list(filter(None, states)) == [0.25]


def test_a_save_in_on_rollout_continues_exactly(tmp_path):
    class Save(tfppo.Callback):
        def on_rollout(self, agent):
            if agent.updates == 1:
                agent.save(tmp_path / "agent")

    config = bare(num_timesteps=3 * STEPS, network="gru", nlstm=2, kl_coef=0.1)
    whole = tfppo.PPO("CartPole-v1", config, callbacks=[Shape(3.0), Save()]).learn()
    loaded = tfppo.PPO.load(tmp_path / "agent", callbacks=[Shape(3.0), Save()]).learn()
    assert_same_agents(loaded, whole)
    np.testing.assert_equal(
        loaded.history[-1]["loss/value_loss"], whole.history[-1]["loss/value_loss"]
    )


def test_a_callbacks_broken_pipe_is_its_own_error(tmp_path):
    flags = "--env=CartPole-v1", f"--callbacks={__name__}:hang_up", f"--log_path={tmp_path}"
    with pytest.raises(BrokenPipeError, match="own socket"):
        train.main([*BARE_FLAGS, *flags])


@pytest.mark.usefixtures("empty_exports")
def test_the_runs_own_settings_do_not_drop_a_callback(tmp_path):
    agent = tfppo.PPO(Walk, bare(log_path=tmp_path), callbacks=[Shape(3.0)]).learn(STEPS)
    with pytest.raises(tfppo.UsageError, match="not here now: Shape"):
        tfppo.PPO(Walk, agent.config.replace(resume=True)).learn(STEPS)


def test_a_mistake_in_on_end_leaves_a_checkpoint(tmp_path):
    class Plot(tfppo.Callback):
        def on_end(self, agent):
            raise KeyError("return")

    with pytest.raises(KeyError):
        tfppo.PPO(Walk, bare(log_path=tmp_path), callbacks=Plot()).learn(2 * STEPS)
    assert tfppo.PPO.load(tmp_path).updates == 2


def test_learning_goes_on_after_an_interrupt_that_came_as_it_ended():
    class Late(tfppo.Callback):
        def on_end(self, agent):
            signal.raise_signal(signal.SIGINT)

    agent = tfppo.PPO(Walk, bare())
    with pytest.raises(KeyboardInterrupt):
        agent.learn(STEPS, callbacks=Late())
    assert agent.learn(STEPS).updates == 2


LESSONS = {"observations": np.ones((8, 2), np.float32), "actions": np.ones(8, int)}


def test_cloning_in_a_callback_gives_the_signals_back():
    before = signal.getsignal(signal.SIGINT)
    tfppo.PPO(Walk, bare(), callbacks=lambda agent, _: agent.imitate(LESSONS, 1)).learn(STEPS)
    assert signal.getsignal(signal.SIGINT) is before


@pytest.mark.usefixtures("empty_exports")
def test_cloning_after_the_last_update_is_checkpointed_and_exported(tmp_path):
    agent = tfppo.PPO(Walk, bare(log_path=tmp_path)).learn(STEPS)
    agent.imitate(LESSONS, 1)
    agent.learn(0)
    np.testing.assert_equal(
        tfppo.PPO.load(tmp_path).policy.get_weights(), agent.policy.get_weights()
    )
    assert (tmp_path / "export/2").is_dir()


def test_a_run_is_not_repeated_without_a_callback_that_has_no_name(tmp_path, capsys, empty_exports):
    config = bare(log_path=tmp_path / "first", num_timesteps=1)
    tfppo.PPO("CartPole-v1", config, callbacks=Shape(3.0)).learn()
    flags = [f"--flagfile={tmp_path}/first/config.flags", f"--log_path={tmp_path}/again"]
    assert train.main(flags) == 2
    assert "callbacks was a Python object" in capsys.readouterr().err
    assert train.main([*flags, "--callbacks="]) == 0
