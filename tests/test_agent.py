"""The Python interface: learning, callbacks, schedules, saving and loading."""

import warnings
import zipfile

import gymnasium
import numpy as np
import pytest

import tfppo
from tests.playground import (
    STEPS,
    Unrepeatable,
    Walk,
    assert_same_agents,
    bare,
    tiny,
    weights,
)


def test_learn_adds_whole_updates_and_may_be_called_again():
    agent = tfppo.PPO(Walk, bare(lr=1e-3))
    assert agent.learn(STEPS + 1).timesteps == 2 * STEPS
    assert agent.learn(1).updates == 3
    assert agent.learn(0).updates == 3


def test_two_calls_are_one_longer_call():
    config = tiny(num_timesteps=3 * STEPS)
    twice = tfppo.PPO("CartPole-v1", config).learn(STEPS).learn(2 * STEPS)
    assert_same_agents(twice, tfppo.PPO("CartPole-v1", config).learn())


def test_schedules_span_each_call_where_no_total_was_given():
    rates = []
    config = bare(lr=lambda f: 1e-3 * f, cliprange="lambda f: 0.1 + 0.1*f")
    agent = tfppo.PPO(
        Walk, config, callbacks=lambda _, row: rates.append((row["misc/lr"], row["misc/cliprange"]))
    )
    agent.learn(4 * STEPS)
    expected = [(1e-3, 0.2), (7.5e-4, 0.175), (5e-4, 0.15), (2.5e-4, 0.125)]
    np.testing.assert_allclose(rates, expected, rtol=1e-6)
    agent.learn(2 * STEPS).learn(1)
    np.testing.assert_allclose([lr for lr, _ in rates[4:]], [1e-3, 5e-4, 1e-3], rtol=1e-6)


def test_schedules_span_a_given_total_and_then_each_call(tmp_path):
    agent = tfppo.PPO(Walk, bare(lr="lambda f: f/1000", num_timesteps=2 * STEPS))
    agent.learn(STEPS).learn().save(tmp_path / "finished")
    loaded = tfppo.PPO.load(tmp_path / "finished").learn(2 * STEPS)
    assert [row["misc/lr"] for row in loaded.history] == pytest.approx([1e-3, 5e-4] * 2)


def test_learning_past_the_total_stretches_the_schedules():
    agent = tfppo.PPO(Walk, bare(lr="lambda f: f/1000", num_timesteps=STEPS)).learn(4 * STEPS)
    assert [row["misc/lr"] for row in agent.history] == pytest.approx([1e-3, 7.5e-4, 5e-4, 2.5e-4])


def test_a_total_that_is_lowered_in_mid_run_ends_it_there():
    agent = tfppo.PPO(Walk, bare(num_timesteps=9 * STEPS))
    agent.learn(callbacks=lambda agent, _: agent.configure(num_timesteps=2 * STEPS))
    assert agent.updates == 2


def test_hooks_come_in_order_and_can_stop():
    calls = []

    class Spy(tfppo.Callback):
        def on_start(self, agent):
            calls.append("start")

        def on_rollout(self, agent):
            calls.append("rollout")

        def on_update(self, agent, statistics):
            calls.append(statistics["misc/total_timesteps"])

        def on_end(self, agent):
            calls.append("end")

    config = bare(num_timesteps=3 * STEPS)
    callbacks = [Spy(), lambda *_: False, lambda agent, _: agent.updates == 2 and agent.stop()]
    agent = tfppo.PPO(Walk, config, callbacks=callbacks).learn()
    assert calls == ["start", "rollout", STEPS, "rollout", 2 * STEPS, "end"]
    assert agent.learn().updates == 3


def test_rewards_written_on_rollout_reach_the_targets():
    class Bonus(tfppo.Callback):
        def on_rollout(self, agent):
            agent.buffer["reward"].assign(np.full((12, 2), 5, np.float32))

    config = tiny(gamma=0, normalize_rewards=False)
    agent = tfppo.PPO(Walk, config, callbacks=Bonus()).learn(1)
    np.testing.assert_allclose(agent.buffer["target"].numpy(), 5, rtol=1e-5)


def test_stop_at_return_waits_for_twenty_episodes():
    agent = tfppo.PPO(Walk, bare(stop_at_return=7)).learn(20 * STEPS)
    assert agent.updates == 6  # Ten episodes of seven steps in each copy, at twelve an update.
    assert tfppo.PPO(Walk, bare(stop_at_return=7.1)).learn(7 * STEPS).updates == 7


def test_an_evaluation_can_reach_the_target_too():
    config = bare(stop_at_return=7, eval_interval=2, eval_episodes=1)
    assert tfppo.PPO(Walk, config).learn(20 * STEPS).updates == 2


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tfppo.PPO(Walk, tiny()).learn(), "Say how long"),
        (lambda: tfppo.PPO(Walk, tiny()).learn(-1), "at least 0"),
        (lambda: tfppo.PPO(Walk, {"lr": 1}), "must be a tfppo.Config"),
        (lambda: tfppo.PPO(Walk, tiny(), callbacks=[tfppo.Callback]), "instance"),
        (lambda: tfppo.PPO(Walk, tiny(num_workers=2)), "tfppo-train"),
        (lambda: tfppo.PPO(Walk, tiny(rank_weight=0)), "nothing would be learned"),
        (lambda: tfppo.PPO(Walk, tiny(resume=True)), "log_path"),
        (lambda: tfppo.PPO(Walk, tiny(), callbacks=lambda _, s: s.update(a="b")).learn(1), "a='b'"),
        (lambda: tfppo.PPO.load("no/such/run"), "no run or checkpoint"),
        (lambda: tfppo.PPO.load(__file__), "not a tfppo checkpoint"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(tfppo.UsageError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", {"eager": False}),
        ("Pendulum-v1", {"value_normalizer": "popart", "frame_stack": 2, "critic_lr": 1e-3}),
        ("CartPole-v1", {"network": "gru", "nlstm": 4, "chunk_length": 3, "nsteps": 6}),
        ("CartPole-v1", {"nepisodes": 3, "env_kwargs": {"max_episode_steps": 18}}),
        ("tests.playground:Tasks", {"num_experts": 2}),
        ("classic/tictactoe-v3", {"network": "mlp", "chunk_length": None}),
        ("tensor/CartPole-v1", {"eager": False, "xla": False}),
    ],
)
@pytest.mark.quick(
    "Pendulum-v1-settings1", "CartPole-v1-settings3", "classic/tictactoe-v3-settings5"
)
def test_two_updates_a_restore_and_two_more_equal_four(env, settings, tmp_path):
    agent = tfppo.PPO(env, tiny(num_timesteps=1000, **settings))
    agent.learn(1).learn(1).save(tmp_path / "half")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The environments could not")
        restored = tfppo.PPO.load(tmp_path / "half")
    assert_same_agents(restored.learn(1).learn(1), agent.learn(1).learn(1))
    assert restored.updates == 4


def test_environments_that_cannot_be_replayed_start_afresh_and_say_so(tmp_path):
    tfppo.PPO(Unrepeatable, bare(lr=1e-3)).learn(1).save(tmp_path / "agent")
    with pytest.warns(UserWarning, match="fresh episodes"):
        agent = tfppo.PPO.load(tmp_path / "agent")
    assert [episode.length for episode in agent.learn(1).collector.episodes] == [7, 7]


def test_an_agent_loads_without_its_nameless_environment(tmp_path):
    agent = tfppo.PPO(lambda: Walk(centre=1000), tiny(lr=1e-2)).learn(1)
    agent.save(tmp_path / "agent")
    loaded = tfppo.PPO.load(tmp_path / "agent")
    seen = 1000 + np.random.default_rng(0).normal(size=(50, 2))
    np.testing.assert_array_equal(loaded.act(seen)[0], agent.act(seen)[0])
    assert loaded.timesteps == STEPS
    assert loaded.evaluate(2, env=Walk).mean_return == 7
    with pytest.raises(tfppo.UsageError, match="with its environment"):
        loaded.learn(1)
    loaded.save(tmp_path / "again")
    again = tfppo.PPO.load(tmp_path / "again", lambda: Walk(centre=1000))
    assert_same_agents(again.learn(1), agent.learn(1))


def test_an_agent_loads_into_a_vector_environment_of_another_size(tmp_path):
    def vector(copies):
        return gymnasium.vector.SyncVectorEnv([Walk] * copies)

    tfppo.PPO(vector(2), bare(lr=1e-3)).learn(1).save(tmp_path / "agent")
    with pytest.warns(UserWarning, match="fresh episodes"):
        agent = tfppo.PPO.load(tmp_path / "agent", vector(3))
    assert agent.learn(1).updates == 2


def test_load_path_lends_weights_and_their_shape_to_a_new_run(tmp_path):
    old = tfppo.PPO(Walk, tiny(hidden_sizes=(5, 3), save_path=tmp_path / "old")).learn(1)
    new = tfppo.PPO(Walk, tiny(load_path=tmp_path / "old", seed=9, gamma=0.5))
    np.testing.assert_equal(weights(new), weights(old))
    assert new.timesteps == 0
    with pytest.raises(tfppo.UsageError, match="other spaces"):
        tfppo.PPO("CartPole-v1", tiny(load_path=tmp_path / "old"))
    with pytest.raises(tfppo.UsageError, match="network differs"):
        tfppo.PPO(Walk, tiny(load_path=tmp_path / "old", hidden_sizes=(4,)))


def test_a_saved_file_holds_only_json_and_plain_arrays(tmp_path):
    tfppo.PPO(Walk, tiny()).save(tmp_path / "agent")
    with zipfile.ZipFile(tmp_path / "agent") as archive:
        *arrays, last = archive.namelist()
        assert last == "data.json"
        assert {np.load(archive.open(name)).dtype.kind for name in arrays} <= set("biuf")
