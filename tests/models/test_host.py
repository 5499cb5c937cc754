import numpy as np
import pytest
from gymnasium import spaces

import tfppo
from tests.learner.toys import drift, parts
from tfppo.envs.spec import Spec
from tfppo.networks import host

SEEN = spaces.Dict(
    a=spaces.Box(-9, 9, (2, 2)),
    b=spaces.Discrete(3, start=-1),
    c=spaces.Box(0, 255, (3,), np.uint8),
    d=spaces.MultiBinary(2),
)
SPEC = Spec(SEEN, spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(1, 5, (2,))]))


@pytest.mark.parametrize("activation", ["tanh", "relu", "leaky_relu"])
def test_the_twin_follows_the_model(activation):
    config = tfppo.Config(activation=activation, normalize_observations=True, scale_actions=True)
    policy = tfppo.Policy(SPEC, config.replace(seed=0))
    twin = host.HostNetwork.of(policy)
    drift(policy)
    normalizer = policy.experts[0].preprocessors["observation_a"].normalizer
    normalizer.shift.assign(np.full((2, 2), 1.0))
    normalizer.scale.assign(np.full((2, 2), 3.0))
    twin.refresh()
    SEEN.seed(0)
    samples = [SEEN.sample() for _ in range(9)]
    batch = {f"observation_{key}": np.array([s[key] for s in samples]) for key in SEEN}
    for name, expected in policy(batch).parameters.items():
        np.testing.assert_allclose(twin(batch)[name] - expected, 0, atol=1e-3)


def test_a_twin_that_disagrees_is_dropped(monkeypatch):
    monkeypatch.setitem(host._ACTIVATIONS, "tanh", np.sin)
    with pytest.warns(UserWarning, match="disagrees"):
        assert host.HostNetwork.of(tfppo.Policy(SPEC, tfppo.Config(seed=0))) is None


def test_the_same_seed_acts_alike_with_and_without_it():
    on, off = (parts(eager=False, xla=False, host_actor=flag)[0].buffer for flag in (True, False))
    for key in ("action/discrete", "action/continuous", "reward"):
        np.testing.assert_allclose(on.read(key), off.read(key), atol=1e-5)


def test_a_product_in_slices_is_the_whole_product():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(37, 200)), rng.normal(size=(200, 128))
    np.testing.assert_allclose(host._product(x, kernel), x @ kernel, atol=1e-10)
