"""Cloning: what it learns, that it can be interrupted, and that PPO starts from it."""

import functools
import itertools
import signal

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.networks import tasks
from tests.playground import Walk, tiny
from tests.ppo.toys import flat
from tfppo.checkpoint import store
from tfppo.imitation.cloning import Cloning
from tfppo.storage import archive

Far = functools.partial(Walk, centre=50.0)


def lessons(steps=70):
    """Of `Far`: the action says which element is larger."""
    seen = np.random.default_rng(0).normal(50, 1, (steps, 2))
    starts = np.arange(steps) % 7 == 0
    return {
        "observations": seen,
        "actions": seen.argmax(1),
        "rewards": seen[:, 0] - 50,
        "episode_starts": starts,
    }


def test_a_file_larger_than_the_buffer_is_cloned_and_ppo_starts_from_it(tmp_path, capsys):
    np.savez(tmp_path / "lessons.npz", **(data := lessons(700)))
    settings = {"imitation_epochs": 6, "imitation_lr": 0.03, "imitation_batch_size": 32, "gamma": 0}
    config = tiny(
        **settings, demonstrations=tmp_path / "lessons.npz", eager=False, xla=False, nsteps=64
    )
    agent = tfppo.PPO(Far, config)
    assert "Cloned 90 episode(s). On 10 that were held out" in capsys.readouterr().err
    agent.learn(128)
    assert np.mean(agent.act(data["observations"])[0] == data["actions"]) > 0.95
    assert np.corrcoef(agent.policy(data["observations"]).value, data["rewards"])[0, 1] > 0.95


@pytest.mark.parametrize(
    "memory", [{}, {"network": "gru", "nlstm": 3, "nsteps": 7}], ids=["mlp", "gru"]
)
def test_cloning_is_exact_in_microbatches(memory):
    agents = [
        tfppo.PPO(Far, tiny(microbatch_size=size, value_network="shared", **memory))
        for size in (None, 4)
    ]
    before = flat(agents[0].policy.trainable_variables)
    reports = [agent.imitate(lessons(14), epochs=1) for agent in agents]
    whole, split = (flat(agent.policy.trainable_variables) for agent in agents)
    assert np.abs(whole - before).max() > 1e-3 and reports[1] == pytest.approx(reports[0], abs=1e-4)
    np.testing.assert_allclose(split, whole, atol=1e-5)


def test_memory_runs_on_from_piece_to_piece():
    data = lessons(14)
    config = tiny(
        network="gru", nlstm=3, nsteps=3, policy_gain=3, imitation_holdout=0, imitation_lr=1e-9
    )
    agent = tfppo.PPO(Far, config)
    report, state, log_probs = agent.imitate(data, epochs=1), None, []
    for t in range(7):
        parameters, _, state = agent.policy(data["observations"][t::7], state)
        action = {"discrete": data["actions"][t::7, None]}
        log_probs.append(agent.policy.distribution(parameters).log_prob(action))
    assert report["log_prob"] == pytest.approx(np.mean(log_probs), abs=1e-5)


def test_a_recording_of_nested_masked_and_stacked_play_is_its_own_policy(tmp_path):
    seen = spaces.Dict(a=tasks.box(2), b=spaces.Tuple([spaces.Discrete(3, start=1)]))
    acts = spaces.Dict(pick=spaces.Discrete(4, start=-1), push=tasks.box(2, low=-9, high=9))
    env = functools.partial(tasks.Noise, seen, acts, "info")
    settings = {"frame_stack": 2, "input_keys": "wind", "normalize_observations": False}
    agent = tasks.tiny(env, **settings, imitation_lr=1e-9, imitation_holdout=0)
    result = agent.evaluate(5, record=tmp_path / "play.npz")
    with np.load(tmp_path / "play.npz") as arrays:
        assert arrays["episode_starts"].sum() == 5 and len(arrays["actions/push"]) == sum(
            result.lengths
        )
        assert arrays["rewards"].sum() == pytest.approx(sum(result.returns), abs=1e-4)
    report = agent.imitate(tmp_path / "play.npz", epochs=1)
    assert report["accuracy"] == 1 and report["action_error"] < 1e-5
    np.savez(tmp_path / "own.npz", mine=[1])
    with pytest.raises(tfppo.UsageError, match="not a file that tfppo wrote"):
        agent.evaluate(1, record=tmp_path / "own.npz")


class Follow(gymnasium.Env):
    """Twenty steps, each of which pays 1 less the distance from the first action to its target."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        self.seen = np.float32([self.np_random.uniform(-1, 1), self.np_random.integers(2)])
        return self.seen

    def step(self, action):
        self.steps, reward = self.steps + 1, 1 - abs(float(action[0] - self.seen[0] / 2))
        return self.observe(), reward, self.steps == 20, False, {}


@pytest.mark.parametrize("experts", [1, 2])
def test_ppo_starts_near_an_exact_expert_and_as_noisy_as_a_noisy_one(experts):
    rng = np.random.default_rng(0)
    seen = np.stack([rng.uniform(-1, 1, 1200), rng.integers(2, size=1200)], axis=1)
    actions = np.stack([seen[:, 0] / 2, rng.normal(0, 0.3, 1200)], axis=1)
    several = (
        {"num_experts": 2, "expert_key": 1, "expert_loss_coefs": [1, 3]} if experts > 1 else {}
    )
    agent = tfppo.PPO(Follow, tiny(eager=False, xla=False, nsteps=200, **several))
    agent.imitate({"observations": seen, "actions": actions})
    for expert in agent.policy.experts:
        exact, noisy = np.exp(expert.policy_head.log_std.numpy())
        assert exact == pytest.approx(np.exp(-2), rel=0.1) and noisy == pytest.approx(0.3, rel=0.1)
    agent.collector.collect(400)
    assert np.mean([each.reward for each in agent.collector.episodes]) > 17


@pytest.mark.parametrize("stop_after", [1, 5])
def test_interrupted_cloning_goes_on_exactly(stop_after, tmp_path):
    config, data = tiny(network="gru", nlstm=3, nsteps=4, imitation_holdout=0), lessons(14)
    whole, stopped = (tfppo.PPO(Far, config) for _ in range(2))
    expected = Cloning.of(whole.learner, data, whole.config).run(2)

    cloning, polls = Cloning.of(stopped.learner, data, stopped.config), itertools.count(1)
    assert cloning.run(2, lambda: next(polls) == stop_after) is None
    with (tmp_path / "state").open("w+b") as file:
        archive.write(file, cloning.state())
        saved = archive.read(file)
    other = Cloning.of(stopped.learner, data | {"actions": 1 - data["actions"]}, stopped.config)
    with pytest.raises(tfppo.UsageError, match="have changed"):
        other.run(2, saved=saved)
    assert Cloning.of(stopped.learner, data, stopped.config).run(2, saved=saved) == expected
    np.testing.assert_equal(stopped.policy.get_weights(), whole.policy.get_weights())


@pytest.mark.usefixtures("empty_exports")
def test_sigterm_during_cloning_leaves_a_checkpoint_that_resumes_exactly(tmp_path, monkeypatch):
    np.savez(tmp_path / "lessons.npz", **lessons(28))
    config = tiny(demonstrations=tmp_path / "lessons.npz", imitation_epochs=2, num_timesteps=24)
    run, update = config.replace(log_path=tmp_path / "run", log_format="csv"), tfppo.Learner.update

    def interrupted(*arguments, **keywords):
        signal.raise_signal(signal.SIGTERM)
        return update(*arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(tfppo.Learner, "update", interrupted)
        tfppo.PPO(Far, run)
    assert store.read(tmp_path / "run").parts["cloning"]["epoch"] == 0
    with tfppo.PPO(Far, run.replace(resume=True)) as resumed:
        expected = tfppo.PPO(Far, config).learn().policy.get_weights()
        np.testing.assert_equal(resumed.learn().policy.get_weights(), expected)


def test_the_critic_learns_the_rewards_that_ppo_trains_on():
    settings = {"reward_scale": 3, "clip_rewards": True, "normalize_rewards": False, "gamma": 0}
    agent = tfppo.PPO(Far, tiny(imitation_lr=0.3, num_layers=0, **settings))
    data = lessons(14) | {"rewards": np.full(14, 50.0)}
    agent.imitate(data, epochs=40)
    assert np.mean(agent.policy(data["observations"]).value) == pytest.approx(3, abs=0.3)


def test_only_the_experts_that_train_are_cloned():
    agent = tfppo.PPO(Follow, tiny(num_experts=2, expert_key=1, train_experts=[1]))
    before = [flat(each.trainable_variables) for each in agent.policy.experts]
    agent.imitate({"observations": [[0.5, 0], [0.5, 1]] * 2, "actions": np.zeros((4, 2))}, 1)
    after = [flat(each.trainable_variables) for each in agent.policy.experts]
    assert list(map(np.array_equal, before, after)) == [True, False]


def test_without_rewards_the_critic_stays_as_it_was():
    agent = tfppo.PPO(Walk, tiny(value_normalizer="popart", normalize_observations=False)).learn(24)
    data = {"observations": np.eye(2), "actions": [0, 1]}
    before = agent.policy(data["observations"]).value
    assert "explained_variance" not in agent.imitate(data, epochs=2)
    np.testing.assert_allclose(agent.policy(data["observations"]).value, before)


def test_weights_that_the_user_trained_keep_their_behaviour():
    agent = tfppo.PPO(functools.partial(Walk, centre=3.0), tiny(lr=0))
    seen = tf.constant([[3.0, 2.0], [1.0, 4.0]])
    with tf.GradientTape() as tape:
        loss = agent.policy(seen).parameters["logits"][0, 0, 0]
    variables = agent.policy.experts[0].actor.trainable_variables
    keras.optimizers.SGD(1.0).apply(tape.gradient(loss, variables), variables)
    before = agent.policy(seen).parameters["logits"]
    with pytest.warns(UserWarning, match="stay unnormalised"):
        agent.learn(48)
    np.testing.assert_allclose(agent.policy(seen).parameters["logits"], before, atol=1e-5)


def test_curiosity_pays_for_what_is_new():
    from tfppo.examples.curiosity import Curiosity, Novelty, large_lake

    config = tiny(lr=0.01, noptepochs=3, normalize_rewards=False)
    agent = tfppo.PPO(large_lake, config, losses=[novelty := Novelty()], callbacks=[Curiosity()])
    reward = agent.learn(48).buffer.read("reward").numpy()
    assert np.sqrt(np.mean(reward**2)) == pytest.approx(0.01)
    start, *far = novelty.error(agent.policy.prepare({"observation": tf.constant([0, 200, 255])}))
    assert start < 0.3 * min(far)
