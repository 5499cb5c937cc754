"""The threads suit the model, the user's included."""

import sys

import pytest

import tfppo
from tests.training.playground import BARE_FLAGS, Walk, finish, start, tiny
from tfppo.envs.spec import Spec
from tfppo.training import threads
from tfppo.training.parts import Parts

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only there is a network rehearsed.")


def trained(*arguments):
    status, output = finish(start("tests.training.own_sizes", *arguments))
    assert status == 0, output
    count, digest = output.partition("Result")[2].split()
    return int(count), digest, output


@on_linux
def test_a_small_network_of_ones_own_gets_one_thread_and_the_choosing_leaves_no_trace():
    chosen = trained("Small")
    assert chosen == trained("Small", 1)
    assert chosen[2].count("Making a network") == 2  # The actor's and the critic's.


@on_linux
@pytest.mark.quick("critic", "stuck")
@pytest.mark.parametrize("network", ["large", "critic", "stuck"])
def test_one_that_is_not_found_to_be_small_gets_every_core(network):
    assert trained(network)[0] == 3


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
        (5000, {}, False),
    ],
)
def test_a_built_in_network_is_judged_by_its_settings_as_it_would_be_once_built(
    inputs, settings, small
):
    config = tiny(nsteps=256, num_hidden=64, num_layers=2).replace(**settings)
    env = Walk(size=inputs)
    spec = Spec(env.observation_space, env.action_space)
    assert threads._will_be_small(config, {"": spec}, Parts()) == small
    assert threads.are_small({"": tfppo.Policy(spec, config)}, config) == small
