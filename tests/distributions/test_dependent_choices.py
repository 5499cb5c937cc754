"""Heads whose masks have a row for each earlier choice, against enumerating every action."""

import functools
import itertools

import gymnasium
import keras
import numpy as np
import pettingzoo
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests import playground
from tfppo.distributions import Noise
from tfppo.envs.actions import ActionLayout
from tfppo.envs.masks import layout_of
from tfppo.envs.spec import Spec
from tfppo.networks.policy import Policy

SEEN = spaces.Box(-1, 1, (2,))
#: The counts of the heads, and the parents of each.
GRAPHS = {
    "pair": ([3, 4], [(), (0,)]),
    "chain": ([2, 3, 4], [(), (0,), (1,)]),
    "fork": ([2, 3, 4], [(), (), (0, 1)]),
    "crossed": ([2, 3, 2, 3], [(), (), (0,), (1,)]),
    "deep": ([2] * 6, [(), (0,), (1,), (0, 2), (1, 3), (0, 1, 2, 3, 4)]),
}


def enumerated(counts, parents, logits, mask):
    """The probability of every legal action, where a choice must lead on to one."""
    shapes = [[counts[x] for x in (*each, head)] for head, each in enumerate(parents)]
    edges = np.cumsum([np.prod(shape) for shape in shapes])[:-1]

    def entry(flat, start):
        head = len(start) - 1
        table = np.split(flat, edges)[head].reshape(shapes[head])
        return table[tuple(start[x] for x in (*parents[head], head))]

    heads, every = range(len(counts)), itertools.product(*map(range, counts))
    legal = [x for x in every if all(entry(mask, x[: head + 1]) for head in heads)]

    def share(start):
        rivals = {x[: len(start)] for x in legal if x[: len(start) - 1] == start[:-1]}
        return np.exp(entry(logits, start)) / sum(np.exp(entry(logits, x)) for x in rivals)

    return {x: np.prod([share(x[: head + 1]) for head in heads]) for x in legal}


@pytest.mark.parametrize("graph", GRAPHS)
def test_the_distribution_is_exact(graph):
    (counts, parents), rng, rows = GRAPHS[graph], np.random.default_rng(1), 4000
    size = sum(np.prod([counts[x] for x in (*each, k)]) for k, each in enumerate(parents))
    spec = Spec(SEEN, spaces.MultiDiscrete(counts), mask_size=size, mask_parents=tuple(parents))
    policy = Policy(spec, playground.bare())
    ours, theirs = rng.normal(size=(2, size)).astype(np.float32)
    masks = (rng.random(size) < 0.7 for _ in range(99))
    mask = next(x for x in masks if len(enumerated(counts, parents, ours, x)) > 3)
    p, q = (enumerated(counts, parents, logits, mask) for logits in (ours, theirs))

    def distribution(logits, rows):
        tiled = (tf.constant(np.tile(x, (rows, 1))) for x in (logits, mask))
        return policy.distribution({"logits": next(tiled)}, next(tiled))

    log_prob = distribution(ours, len(p)).log_prob({"discrete": tf.constant(list(p))})
    np.testing.assert_allclose(np.exp(log_prob), list(p.values()), 1e-4)
    logits = tf.Variable(ours[None])
    with tf.GradientTape() as tape:
        entropy = policy.distribution({"logits": logits + 0}, tf.constant(mask[None])).entropy()

    def entropy_of(logits):
        return -sum(x * np.log(x) for x in enumerated(counts, parents, logits, mask).values())

    np.testing.assert_allclose(entropy, entropy_of(ours), 1e-4)
    nudge = 1e-4 * theirs.astype(float)
    slope = (entropy_of(ours + nudge) - entropy_of(ours - nudge)) / 2e-4
    np.testing.assert_allclose(tape.gradient(entropy, logits)[0].numpy() @ theirs, slope, 1e-3)
    kl = distribution(ours, 1).kl(distribution(theirs, 1))
    np.testing.assert_allclose(kl, sum(p[x] * np.log(p[x] / q[x]) for x in p), 1e-4)

    gumbel = rng.gumbel(size=(rows, len(counts), max(counts))).astype(np.float32)
    drawn = distribution(ours, rows).sample(Noise(lambda *_: gumbel))["discrete"].numpy().tolist()
    assert set(map(tuple, drawn)) <= p.keys()
    np.testing.assert_allclose([drawn.count([*x]) / rows for x in p], [*p.values()], atol=0.025)

    every = list(itertools.product(*map(range, counts)))
    allowed = spec.allows(np.tile(mask, (len(every), 1)), np.array(every))
    assert set(itertools.compress(every, allowed)) == p.keys()


def layout(space, mask):
    return layout_of(tf.nest.map_structure(np.ones, mask), ActionLayout(space), points=False)


def shapes(*each):
    return [x and tf.TensorShape(x) for x in each]


def test_parents_are_read_off_the_shapes():
    three, alike = spaces.MultiDiscrete([10, 4, 3]), spaces.MultiDiscrete([5, 5, 5])
    assert layout(three, shapes([10], [10, 4], [4, 3])) == (62, ((), (0,), (1,)))
    assert layout(three, shapes([14], [10, 3])) == (44, ((), (), (0,)))
    assert layout(alike, shapes([5], [5], [5, 1, 5])) == (35, ((), (), (0,)))
    with pytest.raises(tfppo.UsageError, match=r"head 2 could .* \[0\] or \[1\]"):
        layout(alike, shapes([5], [5], [5, 5]))
    with pytest.raises(tfppo.UsageError, match=r"as in \(\[10\], \[10, 4\]\)"):
        layout(three, shapes([10], [4, 10], [3]))
    # A board, or a row for each of several heads, depends on nothing.
    assert layout(spaces.MultiDiscrete([3, 9]), shapes([3], [3, 3])) == (12, ())
    assert layout(spaces.MultiDiscrete([2, 2, 3, 3]), shapes([2, 2], [2, 3])) == (10, ())
    bits = spaces.Tuple([spaces.MultiBinary(1), spaces.MultiDiscrete([3, 4])])
    assert layout(bits, shapes([3], [3, 4])) == (15, ((), (), (1,)))


class Shop(gymnasium.Env):
    """A job, a machine that suits it, and a speed. Some jobs that are allowed have no machine."""

    action_space = spaces.Dict(choice=spaces.MultiDiscrete([3, 4], start=[1, 0]), speed=SEEN)

    def __init__(self, source="info"):
        self.source, self.observation_space = source, SEEN
        if source == "observation":
            mask = spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary([3, 4])])
            self.observation_space = spaces.Dict(seen=SEEN, action_mask=mask)
        if source == "method":
            self.action_masks = lambda: [part.tolist() for part in self.mask]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe()

    def step(self, action):
        job, machine = action["choice"] - [1, 0]
        assert self.mask[0][job]
        assert self.mask[1][job, machine]
        self.steps += 1
        observation, info = self.observe()
        return observation, float(job == machine), self.steps == 5, False, info

    def observe(self):
        suits = (self.np_random.random((3, 4)) < 0.4).astype(np.int8)
        suits[self.np_random.integers(2), 3] = 1
        self.mask = np.int8([1, 1, self.steps % 2]), suits
        seen = np.float32([self.steps % 2, self.np_random.random()])
        if self.source == "observation":
            return {"seen": seen, "action_mask": self.mask}, {}
        return seen, {"action_mask": {"choice": self.mask}} if self.source == "info" else {}


def vector(source):
    return gymnasium.vector.SyncVectorEnv([functools.partial(Shop, source)] * 2)


@pytest.mark.quick("observation")
@pytest.mark.parametrize("source", ["observation", "info", "method"])
def test_every_source_of_masks_trains(source):
    for env in (functools.partial(Shop, source), vector(source)):
        with tfppo.PPO(env, playground.bare()) as agent:
            assert agent.learn(1).policy.spec.mask_parents == ((), (0,))
            assert agent.history[-1]["loss/approxkl"] < 1e-10


def test_acting_cloning_and_serving(tmp_path):
    config = playground.tiny(
        network="gru", nlstm=4, num_experts=2, expert_key=0, ratio_groups="head", kl_coef=0.1
    )
    with tfppo.PPO(Shop, config) as agent:
        agent.evaluate(4, deterministic=False, record=tmp_path / "shown.npz")
        agent.imitate(tmp_path / "shown.npz", epochs=1)
        assert 0 < agent.learn(1).history[-1]["loss/reference_kl"] < 0.01
        agent.export(tmp_path / "export")

        seen, jobs, suits = np.zeros((2, 2), np.float32), np.ones((2, 3)), np.zeros((2, 3, 4))
        suits[0, 2, 1] = suits[1, 0, 3] = 1
        flat = np.hstack([jobs, suits.reshape(2, -1)]) > 0
        for mask in ((jobs, suits), list(zip(jobs, suits, strict=True)), flat):
            assert agent.act(seen, None, mask)[0]["choice"].tolist() == [[3, 1], [1, 3]]
        with pytest.raises(tfppo.UsageError, match=r"Row 0 .* no legal action"):
            agent.act(seen, None, (jobs * [1, 1, 0], suits))
        with pytest.raises(tfppo.UsageError, match="7 entries, not 15"):
            agent.act(seen, None, np.ones((2, 7)))

        shown = dict(np.load(tmp_path / "shown.npz"))
        job, machine = shown["actions/choice"][6] - [1, 0]
        shown["action_masks"][6, 3 + 4 * job + machine] = False
        with pytest.raises(tfppo.UsageError, match=r"Row 6 .* forbids"):
            agent.imitate(shown)

    model = tf.saved_model.load(str(tmp_path / "export"))
    inputs = {f"state_{i}": tf.zeros((2, 4)) for i in range(2)} | {"seed": tf.ones((2, 2), "int32")}
    served = model.signatures["sample"](observation=seen, action_mask=flat, **inputs)
    assert served["action_choice"].numpy().tolist() == [[3, 1], [1, 3]]


def test_a_mask_without_a_whole_action_is_an_error():
    class Stuck(Shop):
        def observe(self):
            seen, info = super().observe()
            self.mask[1][:2] *= self.steps != 2
            return seen, info

    with pytest.raises(tfppo.EnvError, match="no legal action at step 2"):
        tfppo.PPO(Stuck, playground.bare()).learn(1)


def test_a_network_gives_logits_flat_like_the_mask():
    def network(size, seen):
        return {"logits": keras.layers.Dense(size)(seen), "features": seen}

    config = playground.bare(num_layers=2)
    with tfppo.PPO(Shop, config, policy=functools.partial(network, 15)) as agent:
        assert np.isfinite(agent.learn(1).history[-1]["loss/policy_entropy"])
    with pytest.raises(tfppo.UsageError, match=r"\[rows, 15\]"):
        tfppo.PPO(Shop, config, policy=functools.partial(network, 7))


class Match(tfppo.TensorEnv):
    """Pays for repeating the first choice, which is mostly forced: only conditioning does that."""

    action_space = spaces.MultiDiscrete([3, 3])
    observation_space = spaces.Dict(
        seen=SEEN, action_mask=spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary([3, 3])])
    )

    def initial(self, seed, count):
        return tf.random.stateless_uniform((count,), seed, 0, 3, tf.int32)

    def observe(self, state):
        first = tf.one_hot(state, 3)
        return {
            "seen": 0 * first[:, :2],
            "action_mask": (first, 1 + 0 * first[:, None] + tf.zeros((3, 3))),
        }

    def transition(self, state, action, seed):
        return state, tf.cast(action[:, 0] == action[:, 1], tf.float32), state >= 0


def test_the_second_head_learns_from_the_first_choice():
    config = playground.bare(eager=False, num_env=32, nsteps=4, lr=0.1, noptepochs=2)
    with tfppo.PPO(Match, config) as agent:
        assert agent.learn(128 * 20).history[-1]["eprewmean"] > 0.9  # Without it, 1/3.


class Turns(pettingzoo.AECEnv):
    """Two shops take turns, and only the one to move has a mask."""

    def __init__(self):
        self.possible_agents, self.shop = ["red", "blue"], Shop()
        self.metadata, self.render_mode = {"name": "turns"}, None

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return Shop.action_space

    def observe(self, agent):
        return self.seen

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = ["red", "blue"], "red"
        self.seen, info = self.shop.reset(seed=seed)
        self.infos = {"red": info, "blue": {}}
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.seen, _, over, _, info = self.shop.step(action)
        self.agent_selection = self.agents[self.shop.steps % 2]
        self.infos = {"red": {}, "blue": {}, self.agent_selection: info}
        self.terminations = dict.fromkeys(self.agents, over)


def test_turns_and_opponents():
    def dead_end(observation, mask, rng):
        job, machine = np.argwhere(~mask[3:].reshape(3, 4))[0]
        return {"choice": [job + 1, machine], "speed": [0, 0]}

    with tfppo.PPO(Turns, playground.bare()) as agent:
        assert {x.spec.mask_size for x in agent.learn(1).policies.values()} == {15}
        assert agent.evaluate(6, opponent="random").draw_rate == 1
        with pytest.raises(tfppo.UsageError, match="not a legal action"):
            agent.evaluate(2, opponent=dead_end)


class Queue(gymnasium.Env):
    """A job among up to `most`, then a machine that suits it. Masks cover only the real jobs."""

    observation_space = spaces.Sequence(SEEN, stack=True)

    def __init__(self, most=7):
        self.most, self.action_space = most, spaces.MultiDiscrete([most, 4])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe()

    def step(self, action):
        assert self.suits[tuple(action)]
        self.steps += 1
        jobs, info = self.observe()
        return jobs, float(action[1]), self.steps == self.most, False, info

    def observe(self):
        count = min(self.steps + 1, self.most)
        self.suits = self.np_random.random((count, 4)) < 0.4
        self.suits[-1, 2] = True
        jobs = self.np_random.uniform(-1, 1, (count, 2)).astype(np.float32)
        return jobs, {"action_mask": (np.ones(count), self.suits)}


def test_a_job_of_any_number_and_then_its_machine(tmp_path):
    config = playground.tiny(point_at="observation", kl_coef=0.1, nsteps=4, nminibatches=1)
    with tfppo.PPO(Queue, config) as agent:
        for row in agent.learn(16).history:
            assert row["loss/approxkl"] < 1e-10
        assert agent.history[0]["loss/reference_kl"] == 0
        agent.export(tmp_path / "export")

        jobs = [np.random.default_rng(n).uniform(-1, 1, (n, 2)).astype(np.float32) for n in (2, 11)]
        masks = [(np.ones(n), np.zeros((n, 4))) for n in (2, 11)]
        masks[0][1][1, 3] = masks[1][1][9, 1] = 1
        assert agent.act(jobs, None, masks)[0].tolist() == [[1, 3], [9, 1]]

    model = tf.saved_model.load(str(tmp_path / "export"))
    flat, real = np.concatenate(masks[1], axis=None)[None] > 0, np.ones((1, 11), bool)
    inputs = {"observation": jobs[1][None], "observation_mask": real, "action_mask": flat}
    served = model.signatures["sample"](**inputs, seed=tf.ones((1, 2), "int32"))
    assert served["action"].numpy().tolist() == [[9, 1]]
    assert served["log_prob"] == 0
