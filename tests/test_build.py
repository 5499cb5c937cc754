"""The threads suit the model, and the rate its optimiser."""

import keras
import pytest

import tfppo
from tests.playground import BARE_FLAGS, STEPS, Walk, bare, finish, start, tiny
from tfppo.build import is_small
from tfppo.envs.spec import Spec


def test_a_tensor_environment_leaves_the_threads_and_the_cache_open(tmp_path):
    flags = "--env=tensor/CartPole-v1", "--threads=3", f"--compile_cache={tmp_path}/cache"
    run = f"--log_path={tmp_path}/run", "--num_timesteps=1"
    status, output = finish(start("tfppo.cli.train", *BARE_FLAGS, *flags, *run))
    assert status == 0, output
    assert "warning" not in output.lower()


@pytest.mark.parametrize(
    ("inputs", "settings", "small"),
    [
        (4, {}, True),
        (4, {"num_hidden": 512}, False),
        (4, {"num_hidden": 512, "microbatch_size": 8}, True),
        (4, {"critic_sizes": [512, 512]}, False),
        (4, {"network": "lstm", "nlstm": 32}, True),
        (4, {"network": "lstm", "nlstm": 512}, False),
        (4, {"network": "own:network"}, False),
        (5000, {}, False),
    ],
)
def test_a_network_is_judged_by_its_settings(inputs, settings, small):
    config = tiny(nsteps=256, num_hidden=64, num_layers=2).replace(**settings)
    env = Walk(size=inputs)
    assert is_small(config, {"": Spec(env.observation_space, env.action_space)}) == small


@pytest.mark.parametrize(("settings", "rate"), [({}, 0.05), ({"lr": 0.01}, 0.01)])
def test_an_optimisers_own_rate_holds_unless_lr_is_given(settings, rate):
    agent = tfppo.PPO(Walk, bare(**settings), optimizer=lambda: keras.optimizers.SGD(0.05))
    assert agent.learn(STEPS).history[0]["misc/lr"] == pytest.approx(rate)
