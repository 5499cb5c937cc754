"""What a network is shown of each kind of space, and what the environment gets back."""

import functools
import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfppo
from tests.networks.tasks import Noise, Quiz, box, tiny
from tfppo.envs import spaces as nest
from tfppo.envs.spec import Spec

TWO = spaces.Discrete(2)


def policy(seen, action_space=TWO, **settings):
    config = tfppo.Config(seed=0, **settings)
    return tfppo.Policy(Spec(seen, action_space, frame_stack=config.frame_stack), config)


def prepared(space, value, **settings):
    return policy(space, **settings).experts[0].preprocessors["observation"](value[None]).numpy()[0]


def pixels(*shape):
    return box(*shape, low=0, high=255, dtype=np.uint8)


@pytest.mark.parametrize(
    ("shape", "axes", "settings"),
    [
        ((4, 84, 84), (1, 2, 0), {}),
        ((84, 84, 4), (0, 1, 2), {}),
        ((3, 40, 60), (1, 2, 0), {}),
        ((8, 8, 20), (0, 1, 2), {}),
        ((8, 8, 20), (1, 2, 0), {"image_layout": "channels_first"}),
    ],
)
def test_a_picture_is_laid_out_and_scaled_once(shape, axes, settings):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    seen = prepared(pixels(*shape), image, normalize_observations=True, **settings)
    np.testing.assert_allclose(seen, image.transpose(axes) / 255, rtol=1e-6)


def test_stacked_colour_frames_become_channels():
    frames = np.random.default_rng(0).integers(256, size=(2, 10, 12, 3), dtype=np.uint8)
    seen = prepared(pixels(10, 12, 3), frames, frame_stack=2)
    np.testing.assert_allclose(seen, np.concatenate(frames, axis=-1) / 255, rtol=1e-6)


def test_a_uint8_vector_is_scaled_once():
    seen = prepared(pixels(2), np.array([51, 255], np.uint8), normalize_observations=True)
    np.testing.assert_allclose(seen, [0.2, 1], rtol=1e-6)


def test_discrete_observations_are_one_hot_from_their_start():
    assert prepared(spaces.Discrete(3, start=-1), np.array(-1)).tolist() == [1, 0, 0]
    two = spaces.MultiDiscrete([2, 3], start=[5, -1])
    assert prepared(two, np.array([6, 0])).tolist() == [0, 1, 0, 1, 0]


def test_images_get_a_cnn_unasked_and_are_stored_as_bytes():
    seen = spaces.Dict(camera=pixels(3, 16, 16), speed=box(2))
    agent = tiny(functools.partial(Noise, seen, TWO)).learn(16)
    assert list(agent.policy.experts[0].actor.encoder.cnns) == ["observation_camera"]
    assert agent.buffer.rollout().observation["observation_camera"].dtype == np.uint8


def test_a_large_batch_of_images_gives_the_same_in_slices(monkeypatch):
    model = policy(pixels(16, 16, 3), network="cnn")
    images = np.random.default_rng(0).integers(0, 256, (7, 16, 16, 3), np.uint8)
    whole = model(images).value
    monkeypatch.setattr("tfppo.networks.encoders._SLICE", 3 * images[0].size)
    np.testing.assert_allclose(model(images).value, whole, atol=1e-6)


@pytest.mark.parametrize(
    "space",
    [spaces.Text(5), spaces.OneOf([TWO, box(1)])],
    ids=lambda space: type(space).__name__,
)
def test_an_unsupported_space_is_refused_by_its_path(space):
    seen = spaces.Dict(outer=spaces.Tuple([TWO, space]))
    with pytest.raises(tfppo.UsageError, match=r"observation\['outer'\]\[1\] is a .* in a wrapper"):
        tiny(functools.partial(Noise, seen, TWO))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict([("b", box(2, low=-np.inf, high=np.inf)), ("a", spaces.Discrete(3, start=-1))]),
        spaces.Tuple([spaces.MultiBinary([2, 3]), spaces.MultiBinary(2), box(dtype=np.float64)]),
        spaces.MultiDiscrete([[2, 3]], np.int8, start=[[1, -1]]),
        spaces.Box(np.array([0, -np.inf], "f4"), np.array([np.inf, 1], "f4")),
        box(2, low=-np.inf, high=np.inf, dtype=np.int64),
    ],
    ids=str,
)
def test_a_space_survives_json(space):
    again = nest.from_json(json.loads(json.dumps(nest.to_json(space), allow_nan=False)))
    assert again == space
    assert nest.leaves(again, "x") == nest.leaves(space, "x")


def test_no_action_is_named_like_the_mask():
    assert [x.name for x in nest.leaves(spaces.Dict(mask=TWO), "action")] == ["action_mask_"]


def test_names_differ_by_more_than_case_and_an_empty_leaf_has_none():
    space = spaces.Dict([("a", TWO), ("A", TWO), ("b/c", TWO), ("d", box(0))])
    assert [leaf.name for leaf in nest.leaves(space, "x")] == ["x_a", "x_A_", "x_b_c"]


def test_blackjack():
    agent = tiny("Blackjack-v1").learn(16)
    hands = [gymnasium.make("Blackjack-v1").reset(seed=seed)[0] for seed in range(5)]
    by_leaf = tuple(map(np.array, zip(*hands, strict=True)))
    np.testing.assert_array_equal(agent.act(hands)[0], agent.act(by_leaf)[0])


def test_the_environment_gets_the_clipped_action_and_the_buffer_the_raw_one():
    make = functools.partial(Quiz, box(1, low=0, high=5), lambda cue, action: action[0])
    agent = tiny(make, initial_log_std=2, normalize_rewards=False)
    agent.collector.collect(16)
    rollout = agent.buffer.rollout()
    raw = rollout.action["continuous"].numpy()[..., 0]
    assert raw.min() < 0 < 5 < raw.max()
    np.testing.assert_allclose(rollout.reward, raw.clip(0, 5))


def test_log_std_stays_bounded_under_an_entropy_bonus():
    make = functools.partial(Quiz, box(2), lambda cue, action: 0)
    agent = tiny(make, lr=1.0, ent_coef=1, cliprange=0.2, noptepochs=3).learn(48)
    assert agent.policy.experts[0].policy_head.log_std.numpy().tolist() == [2, 2]


@pytest.mark.parametrize(
    ("mode", "groups"),
    [
        ("joint", []),
        ("kind", ["discrete", "continuous"]),
        ("head", ["action_aim", "action_keys_0", "action_keys_1"]),
    ],
)
@pytest.mark.quick("head-groups2")
def test_each_ratio_group_is_logged(mode, groups):
    action_space = spaces.Dict(aim=box(2), keys=spaces.MultiDiscrete([2, 3]))
    agent = tiny(functools.partial(Noise, box(1), action_space), ratio_groups=mode).learn(16)
    logged = [key for key in agent.learner.gradient()[1] if key.startswith("loss/clipfrac/")]
    assert logged == [f"loss/clipfrac/{group}" for group in groups]


def test_widths_activation_and_gains():
    flags = {"hidden_sizes": "40,30", "activation": "leaky_relu", "hidden_gain": 3, "value_gain": 2}
    model = policy(box(5), **flags)
    k1, b1, k2, b2, logits, _, value, _ = model.get_weights()
    assert (k1.shape, k2.shape) == ((5, 40), (40, 30))
    for kernel, gain in [(k1, 3), (k2, 3), (logits, 0.01), (value, 2)]:
        np.testing.assert_allclose(np.linalg.svd(kernel, compute_uv=False), gain, rtol=1e-4)
    x = hidden = np.random.default_rng(0).normal(size=(3, 5)).astype("f4")
    for kernel, bias in [(k1, b1), (k2, b2)]:
        hidden = hidden @ kernel + bias
        hidden = np.where(hidden > 0, hidden, 0.2 * hidden)
    np.testing.assert_allclose(model(x).value, (hidden @ value)[:, 0], atol=1e-4)


def test_the_policy_is_an_ordinary_keras_model(tmp_path):
    seen = spaces.Dict(a=box(2), b=spaces.Tuple([TWO, box(1)]))
    observations = {"a": np.ones((3, 2), "f4"), "b": (np.ones(3, int), np.ones((3, 1), "f4"))}
    model = policy(seen, network="gru", normalize_observations=True)
    other = tfppo.Policy(model.spec, model.config.replace(seed=1))
    assert not np.allclose(other(observations).value, model(observations).value)
    model.summary()
    model.save_weights(tmp_path / "policy.weights.h5")
    other.load_weights(tmp_path / "policy.weights.h5")
    np.testing.assert_array_equal(other(observations).value, model(observations).value)


def with_tasks(task, **settings):
    def show(cue, rng):
        return np.array([rng.normal(1000, 50), task(cue)], np.float32)

    seen = box(2, low=-np.inf, high=np.inf)
    make = functools.partial(Quiz, TWO, lambda cue, action: action, seen, show)
    return tiny(make, num_experts=2, expert_key=1, **settings)


def test_normalisation_leaves_the_task_id_alone():
    expert = with_tasks(lambda cue: cue).learn(16).policy.experts[1]
    seen = expert.preprocessors["observation"](np.array([[1000, 1]], "f4")).numpy()[0]
    assert abs(seen[0]) < 2
    assert seen[1] == 1


@pytest.mark.parametrize("task", [2, -1, 0.5])
def test_an_expert_id_out_of_range_is_an_error(task):
    with pytest.raises(tfppo.EnvError, match=f"expert id {task}, out of range"):
        with_tasks(lambda cue: task).learn(16)


def test_an_unknown_expert_key_lists_the_choices():
    with pytest.raises(tfppo.UsageError, match="index below 3, or kind"):
        policy(spaces.Dict(kind=TWO, x=box(2)), num_experts=2, expert_key="type")


def test_an_experts_memory_advances_on_its_own_rows_only():
    model = policy(spaces.MultiDiscrete([2, 2]), num_experts=2, network="gru", nlstm=3)
    before = [np.full((2, 3), 0.5, "f4")] * 2
    after = model(np.array([[0, 1], [1, 1]]), before).state
    assert [(state.numpy() == 0.5).all(axis=1).tolist() for state in after] == [
        [False, True],
        [True, False],
    ]


@pytest.mark.parametrize(("scaled", "mean", "deviation"), [(False, 0, 1), (True, 6, 4)])
def test_scaled_actions_start_at_the_centre_with_a_deviation_of_half_the_range(
    scaled, mean, deviation
):
    model = policy(box(1), box(1, low=2, high=10), scale_actions=scaled, policy_gain=0)
    parameters = model(np.ones((1, 1), "f4")).parameters
    assert parameters["mean"].numpy() == mean
    assert np.exp(parameters["log_std"]) == pytest.approx(deviation)
