import keras
import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tests.playground import assert_same_agents, tiny
from tests.ppo.toys import flat
from tfppo.ppo.whitened import WhitenedAdam


def error_after_fitting(optimizer):
    """Of a linear map from inputs that are nearly copies of each other."""
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(256, 1)) + 0.1 * rng.normal(size=(256, 8))).astype("f4")
    y = x @ rng.normal(size=(8, 8)).astype("f4")
    kernel = keras.Variable(np.zeros((8, 8), "f4"))
    optimizer.build([kernel])
    for step in range(100):
        gradient = x.T @ (x @ kernel.numpy() - y) / len(x)
        optimizer.apply_gradients([(tf.constant(gradient), kernel)])
        if step % 10 == 9 and isinstance(optimizer, WhitenedAdam):
            optimizer.refresh()
    return np.mean((x @ kernel.numpy() - y) ** 2)


def test_it_fits_correlated_inputs_sooner_than_adam():
    ours, adams = (error_after_fitting(x(0.03)) for x in (WhitenedAdam, keras.optimizers.Adam))
    assert ours < adams / 2


def test_only_kernels_of_a_moderate_size_are_whitened_and_no_gradient_changes_nothing():
    variables = [keras.Variable(np.ones(x, "f4")) for x in [(), (3,), (2, 2, 3, 4), (600, 2)]]
    optimizer = WhitenedAdam()
    optimizer.build(variables)
    optimizer.refresh()
    (root,) = (x.numpy() for x in optimizer.variables if "root" in x.name)
    np.testing.assert_allclose(root, np.eye(12), atol=1e-6)


@pytest.mark.parametrize("eager", [True, False])
def test_pieces_give_the_same_run_and_it_resumes_exactly(eager, tmp_path):
    config = tiny(optimizer="whitened", eager=eager, host_actor=False, num_timesteps=144)
    whole = tfppo.PPO("Pendulum-v1", config).learn(96)
    pieces = tfppo.PPO("Pendulum-v1", config.replace(microbatch_size=5, eager=True)).learn(96)
    np.testing.assert_allclose(flat(whole.policy.weights), flat(pieces.policy.weights), 1e-4, 1e-5)
    roots = [x.numpy() for x in whole.learner.optimizer.variables if "root" in x.name]
    assert all(abs(root - np.eye(len(root))).max() > 0.1 for root in roots) and roots
    whole.save(tmp_path / "agent")
    assert_same_agents(tfppo.PPO.load(tmp_path / "agent").learn(), whole.learn())
