"""Any spaces, masks, memory and experts: exact microbatching, and an export that agrees."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfppo
from tests.networks.tasks import Noise, assert_same, box, choices, exchange, tiny

LEAVES = [
    box(3),
    box(),
    box(2, 2, low=0, high=5, dtype=np.float64),
    box(2, low=-np.inf, high=np.inf),
    box(2, low=-3, high=3, dtype=np.int32),
    box(3, low=0, high=255, dtype=np.uint8),
    spaces.Discrete(3, start=-1),
    spaces.Discrete(4),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 0]], dtype=np.int32),
    spaces.MultiBinary([2, 3]),
]
ONLY_SEEN = [
    box(8, 8, 3, low=0, high=255, dtype=np.uint8),
    box(2, 9, 8, low=0, high=255, dtype=np.uint8),
    spaces.Box(0, 1, (2,), bool),
    box(2, dtype=np.float16),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_space(rng, leaves, depth=2):
    kind = pick(rng, ["leaf", "dict", "tuple"]) if depth else "leaf"
    if kind == "leaf":
        return pick(rng, leaves)
    children = [draw_space(rng, leaves, depth - 1) for _ in range(rng.integers(1, 4))]
    if kind == "tuple":
        return spaces.Tuple(children)
    return spaces.Dict(list(zip(["z", "Up", "a"], children, strict=False)))


def draw_case(seed):
    """The seed's residues walk through masks, memory and experts; the rest is drawn."""
    rng = np.random.default_rng(seed)
    seen, action_space = draw_space(rng, LEAVES + ONLY_SEEN), draw_space(rng, LEAVES)
    mask, cell = [None, "observation", "info", "method"][seed % 4], [None, "lstm", "gru"][seed % 3]
    if mask and not choices(action_space):
        action_space = spaces.Tuple([action_space, spaces.Discrete(3)])
    settings = {
        "value_network": pick(rng, ["shared", "copy"]),
        "ratio_groups": pick(rng, ["joint", "kind", "head"]),
        "value_normalizer": pick(rng, ["none", "popart"]),
        "input_keys": pick(rng, ["wind", ()]),
        "num_layers": 1,
    }
    if cell:
        layers, length = pick(rng, [1, 2]), pick(rng, [None, 3])
        settings |= {"memory_cell": cell, "memory_layers": layers, "chunk_length": length}
    if seed % 5 in (1, 2):
        seen = spaces.Dict(rest=seen, task=spaces.Discrete(2, start=1))
        settings |= {"num_experts": 2, "expert_key": "task", "expert_vf_coefs": (0.5, 2)}
    return functools.partial(Noise, seen, action_space, mask), settings


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.quick("0", "2")
def test_microbatches_and_the_export_agree_with_the_agent(seed, tmp_path):
    make, settings = draw_case(seed)
    agent = tiny(make, nsteps=5, lr=0.03, ent_coef=0.1, cliprange=0.05, **settings).learn(10)

    whole, statistics = agent.learner.gradient()
    assert statistics["loss/clipfrac"] > 0
    split = tfppo.Learner(agent.collector, agent.config.replace(microbatch_size=3))
    parts, split_statistics = split.gradient()
    whole, parts = (np.concatenate([np.ravel(g) for g in each]) for each in (whole, parts))
    assert np.linalg.norm(whole - parts) < 1e-5 * np.linalg.norm(whole)
    assert split_statistics == pytest.approx(statistics, rel=1e-4, abs=1e-6, nan_ok=True)

    agent.export(tmp_path / "1")
    model = tf.saved_model.load(str(tmp_path / "1"))
    inputs, expected = exchange(agent, make(), 7)
    tensors = {name: tf.constant(values) for name, values in inputs.items()}
    assert_same(model.signatures["serving_default"](**tensors), expected)
