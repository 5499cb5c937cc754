"""The built-in networks for sets and graphs."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests import playground
from tfppo.networks.items import Attention, Messages
from tfppo.networks.settings import NetworkSettings

PAIR = spaces.Box(-np.inf, np.inf, (2,))
JOBS, ROADS = spaces.Sequence(PAIR, stack=True), spaces.Graph(PAIR, PAIR)


class Showing(playground.Walk):
    """Shows samples of a space."""

    def __init__(self, space):
        self.observation_space = space

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        sample = self.observation_space.sample()
        if isinstance(sample, spaces.GraphInstance) and sample.edges is None:
            return sample._replace(edge_links=np.array([[0, 1], [1, 2]]))
        return sample


def agent_for(space, **settings):
    return tfppo.PPO(lambda: Showing(space), playground.tiny(**settings))


def linear(layer, x):
    return x @ layer.kernel.numpy() + layer.bias.numpy()


def test_attention_is_a_softmax_over_the_real_items_in_each_head():
    x = np.random.default_rng(0).normal(size=(1, 5, 32)).astype(np.float32)
    layer = Attention(32)
    ours = layer(x, np.array([[True, True, True, False, False]]))[0]
    query, key, value = (linear(each, x[0, :3]) for each in layer.projections)
    heads = []
    for head in (slice(0, 16), slice(16, 32)):
        weights = np.exp(query[:, head] @ key[:, head].T / 4)
        heads.append(weights / weights.sum(1, keepdims=True) @ value[:, head])
    np.testing.assert_allclose(ours[:3], linear(layer.result, np.hstack(heads)), atol=1e-5)


def test_messages_reach_both_ends_of_the_real_edges():
    rng = np.random.default_rng(0)
    x, edges = (rng.normal(size=shape).astype(np.float32) for shape in ((2, 4, 8), (2, 3, 2)))
    links = np.int32([[[0, 1], [2, 1], [1, 1]], [[3, 0], [0, 0], [0, 0]]])
    linked = np.array([[True, True, True], [True, False, False]])
    layer = Messages(playground.tiny().select(NetworkSettings))
    ours = layer(x, [edges], links, linked)
    sums, counts = np.zeros((2, 4, 2, 8)), np.zeros((2, 4, 2, 1))
    for row, edge in np.argwhere(linked):
        read = np.hstack([*x[row, links[row, edge]], edges[row, edge]])
        sums[row, links[row, edge], [0, 1]] += np.tanh(linear(layer.message, read))
        counts[row, links[row, edge], [0, 1]] += 1
    expected = linear(layer.result, (sums / np.sqrt(counts.clip(1))).reshape(2, 4, 16))
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_a_value_depends_on_every_input_but_not_on_order_or_padding():
    rng = np.random.default_rng(0)
    real = {name: rng.normal(size=(3, 2)) for name in ("jobs", "roads_nodes", "roads_edges")}
    real |= {f"{name}_mask": np.ones(3, bool) for name in real}
    real |= {"roads_edge_links": np.array([[0, 1], [1, 2], [0, 2]])}

    with agent_for(spaces.Dict(jobs=JOBS, roads=ROADS, clock=PAIR)) as agent:

        def value(padding=0, clock=(1.0, 2.0), **changes):
            padded = {
                name: np.concatenate([x, np.zeros((padding, *x.shape[1:]), x.dtype)])
                for name, x in (real | changes).items()
            }
            named = {f"observation_{k}": x for k, x in (padded | {"clock": clock}).items()}
            rows = {
                k: tf.constant(np.array([x], agent.policy.spec.layout[k][1]))
                for k, x in named.items()
            }
            return pytest.approx(float(agent.policy(rows).value[0]), abs=1e-5)

        usual = value().expected
        assert value(padding=4) == value(jobs=real["jobs"][::-1]).expected == value() == usual
        turned = {"roads_nodes": real["roads_nodes"][::-1]}
        assert value(roads_edge_links=2 - real["roads_edge_links"], **turned) == usual
        assert value(**turned) != usual
        assert value(clock=(2.0, 1.0)) != usual
        assert value(jobs=-real["jobs"]) != usual
        assert value(roads_edges=-real["roads_edges"]) != usual
        assert np.isfinite(value(**{k: ~x for k, x in real.items() if "mask" in k}).expected)


PICTURE = spaces.Box(0, 255, (8, 8, 3), np.uint8)
TOKENS = spaces.Sequence(spaces.Dict(word=spaces.Discrete(5000), bits=spaces.MultiBinary(2)))


@pytest.mark.parametrize(
    ("space", "settings", "network"),
    [
        pytest.param(JOBS, {"precision": "bfloat16"}, "set", id="lone"),
        pytest.param(spaces.Graph(spaces.Discrete(3), None), {}, "graph", id="bare_graph"),
        pytest.param(spaces.Tuple([TOKENS, PICTURE]), {}, "set", id="tokens_and_picture"),
        pytest.param(spaces.Tuple([ROADS, ROADS]), {"network": "set"}, "set", id="two_graphs"),
        pytest.param(JOBS, {"network": "gru", "nlstm": 4, "critic_sizes": 4}, "gru", id="gru"),
        pytest.param(spaces.Dict(a=PAIR, b=ROADS), {"critic_inputs": "b"}, "graph", id="critic"),
    ],
)
@pytest.mark.quick("bare_graph", "tokens_and_picture")
def test_every_weight_learns(space, settings, network):
    with agent_for(space, **settings) as agent:
        assert (agent.config.network, agent.config.preset) == (network, "sets")
        before = [each.numpy() for each in agent.policy.trainable_weights]
        agent.learn(playground.STEPS)
        for old, new in zip(before, agent.policy.trainable_weights, strict=True):
            assert np.isfinite(new).all()
            assert (old != new.numpy()).any(), new.path


def test_a_dropped_set_chooses_neither_the_network_nor_the_preset():
    space, config = spaces.Dict(a=PAIR, b=JOBS), playground.tiny(drop_inputs="b")
    config = tfppo.make_envs(lambda: Showing(space), config).config
    assert (config.network, config.preset) == ("mlp", "default")


@pytest.mark.parametrize(
    ("space", "network", "message"),
    [
        (PAIR, "set", "needs a Sequence, a Graph or `point_at`"),
        (JOBS, "graph", "needs a Graph"),
        (ROADS, "mlp", "cannot read observation_nodes. Use `network='graph'`"),
    ],
)
def test_a_network_that_does_not_suit_the_inputs_is_refused(space, network, message):
    with pytest.raises(tfppo.UsageError, match=message):
        agent_for(space, network=network)
