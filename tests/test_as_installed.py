"""The main paths, in processes that have XLA's and Grappler's usual settings."""

import numpy as np
import pytest

from tests.playground import FLAGS, STEPS, finish, start
from tfppo.checkpoint import store
from tfppo.cli import train


def trained(run):
    parts = store.read(run).policies.popitem()[1]["weights"].values()
    return np.concatenate([np.ravel(array) for part in parts for array in part])


@pytest.mark.parametrize(
    "flags",
    [
        ["--env=CartPole-v1", "--deterministic_ops"],
        ["--env=Pendulum-v1", "--network=lstm", "--nlstm=4", "--chunk_length=3"],
    ],
    ids=["discrete", "continuous with memory"],
)
def test_compiled_microbatches_give_the_weights_of_a_plain_eager_run(
    flags, tmp_path, empty_exports
):
    flags = [*FLAGS, *flags, f"--num_timesteps={2 * STEPS}", "--optimizer=sgd", "--lr=0.1"]
    fast = "--noeager", "--microbatch_size=5", f"--log_path={tmp_path}/compiled"
    status, output = finish(start("tfppo.cli.train", *flags, *fast, XLA_FLAGS=""))
    assert status == 0, output
    plain = [flag for flag in flags if flag != "--deterministic_ops"]  # It would outlast the test.
    assert train.main([*plain, f"--log_path={tmp_path}/eager"]) == 0
    np.testing.assert_allclose(
        trained(tmp_path / "compiled"), trained(tmp_path / "eager"), 1e-4, 1e-4
    )
