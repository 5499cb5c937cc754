"""A network that shares its weights between slots sees an item alike in all of them."""

import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.networks.tasks import box, seeing, tiny
from tfppo.envs.spec import Spec


def wide(*shape):
    return box(*shape, low=-np.inf, high=np.inf)


def fitted(space, data, network=keras.layers.Flatten, mask=6, **settings):
    """The function that prepares inputs, after its normaliser has seen `data`."""
    spec = Spec(space, spaces.Discrete(6), mask_source="info" if mask else None, mask_size=mask)
    config = tfppo.Config(normalize_observations=True, **settings)
    prepare = tfppo.Policy(spec, config, network).experts[0].preprocessors["observation"]
    rows = tf.constant(data[None], tf.float32)
    prepare.normalizer.absorb(prepare.normalizer.measure(rows, tf.ones(rows.shape[:2])))
    return lambda x: prepare(np.float32(x)).numpy()


def items(count):
    """[rows, 6, 3]: a flag, a size and a feature far from zero, in `count` slots."""
    rng = np.random.default_rng(0)
    features = np.ones((500, 6)), rng.uniform(0, 50, (500, 6)), rng.normal(1000, 1, (500, 6))
    return np.stack(features, axis=-1) * (np.arange(6) < count)[:, None]


def transposed(x):
    return np.swapaxes(x, 1, 2)


FORMS = {
    "table": (wide(6, 3), keras.layers.Flatten, np.asarray, np.asarray),
    "features first": (wide(3, 6), keras.layers.Flatten, transposed, transposed),
    "flat": (
        wide(18),
        lambda: keras.layers.Reshape((6, 3)),
        lambda x: x.reshape(-1, 18),
        lambda x: x.reshape(-1, 6, 3),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_slots_that_were_never_filled_are_normalised_like_the_others(form):
    space, network, to_form, back = FORMS[form]
    prepare = fitted(space, to_form(items(2)), network)
    few, full = (back(prepare(to_form(items(count)))) for count in (2, 6))
    assert not few[:, 2:].any()
    np.testing.assert_allclose(full[..., 0], 1, rtol=1e-6)
    sizes = items(6)[..., 1]
    np.testing.assert_allclose(full[..., 1], sizes / np.mean(sizes[:, :2] ** 2) ** 0.5, rtol=1e-5)
    np.testing.assert_allclose(full[..., 2].mean(axis=0), 3 / 10**0.5, atol=0.06)
    np.testing.assert_allclose(full[..., 2].std(axis=0), 1 / 10**0.5, atol=0.04)


def test_a_mask_among_the_inputs_stays_a_mask():
    present = np.arange(6) < np.arange(1, 4)[:, None]
    np.testing.assert_allclose(fitted(box(6), present)([[1, 0, 1, 0, 1, 1]]), [[1, 0, 1, 0, 1, 1]])


@pytest.mark.parametrize(
    ("space", "options"),
    [
        (wide(6, 3), {"network": None}),
        (wide(6, 3), {"legacy_networks": True}),
        (spaces.Box(0, np.arange(1, 19, dtype="f4").reshape(6, 3)), {}),
        (wide(6), {"mask": 0}),
    ],
    ids=["built in", "stored run", "other bounds", "vector"],
)
def test_other_inputs_are_standardised_by_element(space, options):
    data = np.random.default_rng(0).normal(size=(50, *space.shape)) + 3 * space.sample()
    seen = fitted(space, data, **options)(data)
    np.testing.assert_allclose(seen, (data - data.mean(axis=0)) / data.std(axis=0), atol=1e-4)


class Largest(gymnasium.Env):
    """Pays for pointing at the largest of `count` items in some slots."""

    def __init__(self, count, slots=30):
        self.present, self.action_space = np.arange(slots) < count, spaces.Discrete(slots)
        mask = spaces.MultiBinary(slots)
        self.observation_space = spaces.Dict(items=box(slots, 2, low=0), action_mask=mask)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        values = self.np_random.random((len(self.present), 2), np.float32) * self.present[:, None]
        self.seen = {"items": values, "action_mask": self.present.astype(np.int8)}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.seen["items"].sum(1).argmax()), True, False, {}


def pointer(x):
    each = keras.layers.Dense(32, "relu")(x)
    return {"logits": keras.layers.Dense(1)(each)[..., 0], "features": keras.ops.max(each, axis=1)}


def test_a_pointer_trained_on_10_of_30_slots_works_with_30():
    config = tfppo.Config(lr=3e-3, seed=0, xla=False, vectorizer="sync", progress=False)
    agent = tfppo.PPO(functools.partial(Largest, 10), config, policy=pointer).learn(10_000)
    assert agent.config.normalize_observations
    seen = [Largest(30).reset(seed=seed)[0] for seed in range(300)]
    best = [each["items"].sum(1).argmax() for each in seen]
    assert np.mean(agent.act(seen)[0] == best) > 0.95


def test_a_pointer_trained_on_10_slots_is_loaded_for_30(tmp_path):
    small, large = (functools.partial(Largest, 10, slots) for slots in (10, 30))
    agent = tiny(small, pointer, normalize_observations=True).learn(16)
    agent.save(path := tmp_path / "ten.ckpt")
    few, many = ([env().reset(seed=seed)[0] for seed in range(20)] for env in (small, large))
    with pytest.raises(tfppo.UsageError, match="`point_at`, or use PPO"):
        agent.act(many)
    with pytest.warns(UserWarning, match="episodes"):
        loaded = tfppo.PPO.load(path, large, policy=pointer)
    started = tiny(large, pointer, normalize_observations=True, load_path=str(path))
    for each in (loaded, started):
        np.testing.assert_equal(each.act(many)[0], agent.act(few)[0])
    assert loaded.learn(16).timesteps == 32

    tiny(small, keras.layers.Flatten).save(path)
    with pytest.raises(tfppo.UsageError, match=r"differs in .* made for other spaces"):
        tiny(large, keras.layers.Flatten, load_path=str(path))


def convolved(x):
    return keras.layers.Conv2D(1, 20, 20)(x)


@pytest.mark.parametrize(
    ("space", "network", "shape"),
    [
        (box(10, 40, 40), keras.layers.Flatten, (10, 40, 40)),
        (box(10, 40, 40), convolved, (40, 40, 10)),
        (box(3, 40, 40), keras.layers.Flatten, (40, 40, 3)),
        (box(10, 40, 40, low=0, dtype=np.uint8), keras.layers.Flatten, (40, 40, 10)),
    ],
    ids=["tables", "convolved", "colours", "bytes"],
)
def test_only_pictures_are_transposed(space, network, shape):
    policy = tfppo.Policy(Spec(space, spaces.Discrete(2)), tfppo.Config(), network)
    assert policy.prepare({"observation": space.sample()[None]})["observation"].shape[1:] == shape


def test_stacked_sets_train_and_export(tmp_path):
    make = seeing(wide(4, 2))
    agent = tiny(make, keras.layers.Flatten, frame_stack=2, memory_cell="gru").learn(16)
    normalizer = agent.policy.experts[0].preprocessors["observation"].normalizer
    assert normalizer.scale.shape == (2, 1, 2) and not normalizer.is_cold
    agent.export(tmp_path / "1")
    x = np.random.default_rng(0).normal(size=(3, 2, 4, 2)).astype("f4")
    serve = tf.saved_model.load(str(tmp_path / "1")).signatures["serving_default"]
    served = serve(observation=x, state_0=tf.zeros((3, 4)))["next_state_0"]
    np.testing.assert_allclose(served, agent.policy(x).state[0], atol=1e-5)
