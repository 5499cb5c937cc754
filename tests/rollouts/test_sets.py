"""Sequence and Graph observations, from the environment to the export."""

import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests import playground
from tfppo.evaluation.episodes import evaluate
from tfppo.evaluation.players import ScriptedPlayer

PAIR = spaces.Box(-np.inf, np.inf, (2,))
JOB = spaces.Dict(size=PAIR, kind=spaces.Discrete(3, start=1))


class Depot(gymnasium.Env):
    """At step t there are t jobs, and a ring of `growth` × t places. It is cut short at 9 steps."""

    action_space = spaces.Discrete(2)

    def __init__(self, stack=False, growth=1):
        self.stack, self.growth = stack, growth
        self.observation_space = spaces.Dict(
            clock=spaces.Box(0, 99, (1,)),
            jobs=spaces.Sequence(JOB, stack=stack),
            roads=spaces.Graph(PAIR, spaces.Discrete(2)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(0), {}

    def step(self, action):
        self.steps += 1
        return self.observe(self.steps), float(action), False, self.steps == 9, {}

    def observe(self, count):
        draw, ring = self.np_random, np.arange(count * self.growth)
        sizes, kinds = draw.normal(50, 2, (count, 2)), draw.integers(1, 4, count)
        jobs = tuple({"size": size, "kind": kind} for size, kind in zip(sizes, kinds, strict=True))
        edges = (ring % 2, np.stack([ring, np.roll(ring, 1)], 1)) if count else (None, None)
        return {
            "clock": np.float32([count]),
            "jobs": {"size": sizes, "kind": kinds} if self.stack else jobs,
            "roads": spaces.GraphInstance(draw.normal(size=(len(ring), 2)), *edges),
        }


class Pooling(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.job, self.road = keras.layers.Dense(3, "tanh"), keras.layers.Dense(3, "tanh")

    def build(self, shapes):
        pass

    def call(self, inputs):
        seen = {name.removeprefix("observation_"): x for name, x in inputs.items()}
        jobs = self.job(tf.concat([seen["jobs_size"], seen["jobs_kind"]], -1))
        origins = tf.gather(seen["roads_nodes"], seen["roads_edge_links"][..., 0], batch_dims=1)
        roads = self.road(tf.concat([origins, seen["roads_edges"]], -1))
        pooled = [self.pool(jobs, seen["jobs_mask"]), self.pool(roads, seen["roads_edges_mask"])]
        return tf.concat([*pooled, seen["clock"]], -1)

    def pool(self, items, mask):
        return tf.reduce_sum(tf.where(mask[..., None], items, 0.0), axis=1)


def depot(env=Depot, network=Pooling, **settings):
    small = {"nsteps": 5, "num_layers": 2, "num_hidden": 64, "value_network": "shared"}
    return tfppo.PPO(env, playground.tiny(**small | settings), policy=network)


def seen(count, **kwargs):
    env = Depot(**kwargs)
    env.reset(seed=count)
    return env.observe(count)


def by_name(*observations, room=None):
    """The export's inputs, padded with NaN, or with -1."""

    def arrays(observation):
        jobs, (nodes, edges, links) = observation["jobs"], observation["roads"]
        return {
            "jobs_size": np.float32([job["size"] for job in jobs]).reshape(-1, 2),
            "jobs_kind": np.int64([job["kind"] for job in jobs]),
            "jobs_mask": np.ones(len(jobs), bool),
            "roads_nodes": np.float32(nodes),
            "roads_nodes_mask": np.ones(len(nodes), bool),
            "roads_edges": np.int64([] if edges is None else edges),
            "roads_edge_links": np.int32([] if links is None else links).reshape(-1, 2),
            "roads_edges_mask": np.ones(len(nodes), bool),
        }

    def padded(x):
        shape = ((room or len(x)) - len(x), *x.shape[1:])
        return np.concatenate(
            [x, np.full(shape, {"f": np.nan, "i": -1, "b": 0}[x.dtype.kind], x.dtype)]
        )

    rows = [arrays(each) for each in observations]
    named = {name: np.stack([padded(row[name]) for row in rows]) for name in rows[0]}
    named["clock"] = np.stack([each["clock"] for each in observations])
    return {f"observation_{name}": tf.constant(x) for name, x in named.items()}


@pytest.fixture(scope="module")
def trained():
    with depot() as agent:
        yield agent.learn(20)


def test_rows_hold_every_item_and_bootstrap_from_the_final_set():
    with depot(normalize_observations=False, normalize_rewards=False) as agent:
        rollout = agent.collector.collect(num_timesteps=22)
        counts = [0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 1]
        for name in ("jobs_mask", "roads_nodes_mask", "roads_edges_mask"):
            mask = rollout.observation[f"observation_{name}"].numpy()
            np.testing.assert_equal(mask[:, 1], np.arange(12) < np.array(counts)[:, None])
        links = rollout.observation["observation_roads_edge_links"].numpy()
        np.testing.assert_equal(links[3, 0, :4], [[0, 2], [1, 0], [2, 1], [0, 0]])
        final = agent.collector.writers["policy"].bootstraps.take(tf.constant([0]))
        final = {k.removeprefix("observation/"): x for k, x in final.items()}
        assert final["observation_jobs_mask"].numpy().sum() == 9
        np.testing.assert_allclose(rollout.next_value[8, 0], agent.policy(final).value[0], 1e-5)


def test_normalisers_pool_over_the_real_items():
    with depot() as agent:
        rollout = agent.collector.collect(num_timesteps=16)
        agent.learner.update_normalizers()
        sizes, mask = (
            rollout.observation[f"observation_jobs_{x}"].numpy() for x in ("size", "mask")
        )
        normalizer = agent.policy.experts[0].preprocessors["observation_jobs_size"].normalizer
        np.testing.assert_allclose(normalizer.shift, sizes[mask].mean(0), rtol=1e-5)
        np.testing.assert_allclose(normalizer.scale, 1 / sizes[mask].std(0), rtol=1e-4)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        pytest.param(functools.partial(Depot, stack=True), {}, id="stacked"),
        pytest.param(Depot, {"microbatch_size": 3}, id="microbatches"),
        pytest.param(Depot, {"vectorizer": "process", "env_workers": 2}, id="workers"),
        pytest.param(Depot, {"eager": False}, id="compiled"),
    ],
)
@pytest.mark.quick("stacked", "microbatches", "workers")
def test_the_run_is_the_same(trained, env, settings):
    with depot(env, **settings) as agent:
        for ours, theirs in zip(*map(playground.weights, (agent.learn(20), trained)), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_a_run_resumes_exactly_before_and_after_its_sets_grow(tmp_path):
    settings = {"normalize_observations": False, "normalize_rewards": False, "nsteps": 6}
    with depot(memory_cell="gru", nlstm=4, num_timesteps=36, **settings) as whole:
        for updates in (1, 2):
            whole.learn(12).save(tmp_path / f"{updates}.ckpt")
        whole.learn(12)
        for updates in (1, 2):
            with tfppo.PPO.load(tmp_path / f"{updates}.ckpt", Depot, policy=Pooling) as resumed:
                playground.assert_same_agents(resumed.learn(), whole)


def test_one_export_serves_every_count_whatever_the_padding(trained, tmp_path):
    trained.export(tmp_path / "model")
    served = tf.saved_model.load(tmp_path / "model").signatures
    observations = [seen(0), seen(2), seen(40)]
    together = by_name(*observations, room=50)
    alone = [served["value"](**by_name(each))["value"][0] for each in observations]
    np.testing.assert_allclose(served["value"](**together)["value"], alone, rtol=1e-4)
    np.testing.assert_allclose(trained.policy(together).value, alone, rtol=1e-4)
    actions = served["serving_default"](**together)["action"]
    np.testing.assert_equal(trained.act(observations)[0], actions.numpy())

    stray = seen(2)
    stray["roads"].edge_links[1, 1] = 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="edge_links_name_real_nodes"):
        served["serving_default"](**by_name(stray, room=4))
    with pytest.raises(tfppo.UsageError, match=r"row 1 .* edge 1 links \[1 2\], .* 2 nodes"):
        trained.act([seen(3), stray])


class Queue(playground.Walk):
    """Shows a queue of each of the `lengths` in turn, and insists on a job that is in it."""

    action_space = spaces.Discrete(5)

    def __init__(self, lengths=(1, 5, 2), mask=None):
        self.lengths, self.observation_space = lengths, spaces.Sequence(PAIR, stack=True)
        if mask is not None:
            self.action_masks = lambda: np.array(mask)

    def step(self, action):
        assert action < len(self.observe())
        return super().step(action)

    def observe(self):
        return np.ones((self.lengths[self.steps % len(self.lengths)], 2), np.float32)


@pytest.mark.parametrize(
    ("lengths", "mask", "message"),
    [
        ((2, 0), None, "no legal item in observation at step 1"),
        ((4, 2), [0, 0, 1, 1, 1], "no legal item in observation at step 1"),
        ((2, 6), None, "6 items in observation but only 5 actions at step 1"),
    ],
    ids=["empty", "masked", "too many"],
)
def test_there_must_be_an_item_to_point_at(lengths, mask, message):
    envs = tfppo.make_envs(lambda: Queue(lengths, mask), playground.tiny(point_at="observation"))
    envs.reset()
    with pytest.raises(tfppo.EnvError, match=message):
        envs.step()


def test_chance_points_at_real_items_and_acting_needs_one():
    config = playground.tiny(point_at="observation")
    envs = tfppo.make_envs(Queue, config)
    assert evaluate(envs, ScriptedPlayer(), 4, deterministic=False).lengths == (7,) * 4
    agent = tfppo.PPO(Queue, config)
    with pytest.raises(tfppo.UsageError, match="Observation 1 has no legal item"):
        agent.act([np.ones((9, 2)), []])
    with pytest.raises(tfppo.UsageError, match="5 entries, too few for 9 items"):
        agent.act([np.ones((9, 2))], action_mask=np.ones((1, 5)))


class Careless(Pooling):
    def pool(self, items, mask):
        return tf.reduce_sum(items, axis=1)


class Rigid(Pooling):
    def pool(self, items, mask):
        return sum(tf.where(mask[:, i, None], items[:, i], 0.0) for i in range(items.shape[1]))


def test_what_cannot_take_sets_is_refused_by_name(trained, tmp_path):
    attempts = {
        "more padding.* observation_jobs_mask": lambda: depot(network=Careless),
        "any number of items": lambda: depot(network=Rigid, eager=False),
        "`frame_stack` cannot": lambda: depot(frame_stack=2),
        "A recording cannot": lambda: trained.evaluate(1, record=tmp_path / "a.npz"),
        "Cloning cannot": lambda: trained.imitate({"actions": np.zeros(3)}),
        "takes a batch": lambda: trained.act(seen(2)),
    }
    for message, attempt in attempts.items():
        with pytest.raises(tfppo.UsageError, match=message):
            attempt()


def test_it_evaluates_on_larger_sets(trained):
    assert trained.evaluate(2, env=functools.partial(Depot, growth=5)).lengths == (9, 9)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x["roads"].edge_links.fill(7), r"edge 0 links \[7 7\], but there are 2 nodes"),
        (lambda x: x["roads"].nodes.fill(np.nan), "observation_roads_nodes .* NaN"),
        (lambda x: x["jobs"][1].update(kind=0), "item 1 is 0, outside Discrete"),
        (lambda x: x["jobs"][1].pop("size"), "no entry 'size'"),
        (lambda x: x.update(roads=x["roads"]._replace(edges=[0])), r"shape \(1,\), not \(2,\)"),
    ],
    ids=["link", "nan", "range", "key", "edges"],
)
def test_a_wrong_item_is_named_at_its_step(spoil, message):
    class Spoilt(Depot):
        def observe(self, count):
            observation = super().observe(count)
            if count == 2:
                spoil(observation)
            return observation

    envs = tfppo.make_envs(Spoilt, playground.tiny(network="tests.rollouts.test_sets:Pooling"))
    envs.reset()
    envs.step()
    with pytest.raises(tfppo.EnvError, match=f"{message}.* at step 2"):
        envs.step()
