"""What a GPU needs, checked without one. The Linux wheel registers its GPU kernels anyway."""

import functools
import sys

import pytest
import tensorflow as tf
from gymnasium import spaces
from tensorflow.python.framework import kernels, op_callbacks

import tfppo
from tests.networks.tasks import TINY, Noise, box
from tests.playground import finish, start
from tests.ppo.toys import Mortals

SEEN = spaces.Dict(
    picture=box(8, 8, 3, low=0, high=255, dtype="u1"),
    switches=spaces.Box(0, 1, (2,), bool),
    small=box(2, low=0, high=9, dtype="i1"),
    count=box(2, low=0, high=9, dtype="i4"),
    task=spaces.Discrete(2),
)
ANYTHING = functools.partial(Noise, SEEN, spaces.Tuple([spaces.Discrete(3), box(1)]), "info")
RUNS = {
    "experts": (ANYTHING, {"num_experts": 2, "expert_key": "task", "network": "mlp"}),
    "episodes": (ANYTHING, {"nepisodes": 2, "network": "gru", "buffer_on_host": True}),
    "mappo": (Mortals, {"microbatch_size": 4, "recompute_advantages": True}),
    "turns": ("classic/tictactoe-v3", {"network": "mlp", "chunk_length": None}),
    "tensor": ("tensor/CartPole-v1", {}),
}
#: These only hand a variable on to the ops inside them, which are checked themselves.
CONTAINERS = ("While", "If", "PartitionedCall", "Identity", "Placeholder", "__")


def has_gpu_kernel(op, attributes):
    def allows(constraint):
        value = attributes.get(constraint.name)
        return value is None or tf.as_dtype(value) in constraint.allowed_values.list.type

    registered = kernels.get_registered_kernels_for_op(op).kernel
    return any(
        k.device_type in ("GPU", "DEFAULT") and all(map(allows, k.constraint)) for k in registered
    )


def unplaceable(run):
    """The ops on variables, traced or eager, that could not run on a GPU."""
    seen = set()

    def note(op, inputs, attributes, outputs, op_name=None, graph=None):
        if any(getattr(x, "dtype", None) == tf.resource for x in inputs):
            named = dict(zip(attributes[::2], attributes[1::2], strict=True))
            names = (name for name in ("dtype", "T", "Tindices", "out_type") if name in named)
            types = ((name, getattr(named[name], "type", named[name])) for name in names)
            seen.add((tf.compat.as_str(op), *(x for x in types if not isinstance(x[1], list))))

    op_callbacks.add_op_callback(note)
    try:
        run()
    finally:
        op_callbacks.remove_op_callback(note)
    seen = {(op, *types) for op, *types in seen if not any(word in op for word in CONTAINERS)}
    assert seen
    on_host = {
        x for x in seen if any(k == "dtype" and tf.as_dtype(t) == tf.int32 for k, t in x[1:])
    }
    return on_host | {x for x in seen if not has_gpu_kernel(x[0], dict(x[1:]))}


@pytest.mark.skipif(sys.platform != "linux", reason="Only this wheel has GPU kernels.")
class TestKernels:
    def test_the_check_finds_what_a_gpu_lacks(self):
        flags, count = tf.Variable([True, False]), tf.Variable([1, 2])
        found = unplaceable(lambda: (flags.gather_nd([[0]]), count.assign_add([1, 1])))
        assert {"ResourceGatherNd", "AssignAddVariableOp"} <= {op for op, *_ in found}

    @pytest.mark.parametrize("kind", RUNS)
    @pytest.mark.quick("episodes", "mappo", "tensor")
    def test_every_op_on_a_variable_has_a_gpu_kernel(self, kind):
        env, settings = RUNS[kind]
        config = tfppo.Config(**TINY).replace(eager=False, xla=False, num_layers=0, **settings)
        assert unplaceable(lambda: tfppo.PPO(env, config).learn(1)) == set()


@pytest.mark.parametrize(("run", "buffer"), [("mlp", 1), ("buffer_on_host", 0)])
@pytest.mark.quick("buffer_on_host-0")
def test_a_run_on_a_second_device_is_placed_there_is_exact_and_resumes(run, buffer):
    status, output = finish(start("tests.lean", "tests.backend.two_devices", run))
    assert (status, output.count("ok  ")) == (0, 3), output
    assert f"gradient on CPU:1, buffer on CPU:{buffer}" in output
