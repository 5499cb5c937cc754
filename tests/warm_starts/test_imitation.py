"""Cloning: what it learns, what it reads and refuses, and that PPO starts from it."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.networks import tasks
from tests.ppo.toys import flat
from tests.training.playground import Walk, tiny
from tfppo.imitation import returns
from tfppo.imitation.demonstrations import Demonstrations
from tfppo.imitation.sources import read_arrays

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


def test_a_minari_dataset_reads_by_id_and_by_folder(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen, ends = np.arange(8, dtype="f4").reshape(4, 2), [False, False, True]
    episode = {
        "actions": [0, 1, 1],
        "rewards": [1.0, 2, 3],
        "terminations": ends,
        "truncations": [False] * 3,
    }
    buffers = [EpisodeBuffer(observations=seen + i, **episode) for i in (0, 10)]
    with pytest.warns(UserWarning):  # Of the author and other things left out.
        minari.create_dataset_from_buffers(
            "walk/lessons-v0",
            buffers,
            observation_space=Walk().observation_space,
            action_space=Walk.action_space,
        )
    for source in (
        "walk/lessons-v0",
        tmp_path / "walk/lessons-v0",
        minari.load_dataset("walk/lessons-v0"),
    ):
        arrays = read_arrays(source, safe_mode=True)
        assert arrays["observations"][:, 0].tolist() == [0, 2, 4, 10, 12, 14]
        assert arrays["episode_starts"].tolist() == [1, 0, 0] * 2
    with pytest.raises(tfppo.UsageError, match="Nothing is downloaded"):
        read_arrays("walk/others-v0", safe_mode=False)


def test_targets_are_discounted_returns_that_go_on_after_a_time_limit():
    data = lessons(4) | {"episode_starts": [1, 0, 1, 0], "terminations": [0, 1, 0, 0]}
    found = Demonstrations.of(read_arrays(data, False), tfppo.make_envs(Walk, tiny()).spec)
    assert returns.targets(found, np.array([1.0, 2, 1, 3]), 0.5).tolist() == [2, 2, 3.5, 5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"observations": np.zeros((70, 3))},
            r"observations has the shape \[70, 3\]. Expected \[70, 2\]",
        ),
        ({"rewards": np.zeros(69)}, r"rewards has the shape \[69\]. Expected \[70\]"),
        ({"actions": np.full(70, 2)}, "Row 0 of the demonstrations' actions is 2"),
        ({"actions": np.full(70, 0.5)}, "actions does not fit Discrete"),
        ({"observations": np.full((70, 2), np.nan)}, "Row 0 of the demonstrations' observations"),
        ({"observations": np.array([{}] * 70)}, "never unpickled"),
        ({"actions": None}, "need actions"),
    ],
)
def test_data_that_does_not_fit_is_refused(change, message, tmp_path):
    np.savez(tmp_path / "a.npz", **{k: x for k, x in (lessons() | change).items() if x is not None})
    with pytest.raises(tfppo.UsageError, match=message):
        tfppo.PPO(Far, tiny(demonstrations=tmp_path / "a.npz"))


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
