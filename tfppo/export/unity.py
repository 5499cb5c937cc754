"""A policy with the inputs and outputs that ML-Agents' runtime reads, all of them by name."""

import itertools
import math

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Arrays, Tensors
from tfppo.envs.spaces import MASK, Leaf, Present
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.networks.policy import Decision, Policy

#: That of ML-Agents 2.0 and later, in which a model samples its own actions.
_VERSION = 3
#: The outputs that are drawn at random.
SAMPLED = ("continuous_actions", "discrete_actions")


class UnityModel:
    """Every input is float32, with pictures between 0 and 1 and lists padded by rows of zeros."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._spec = policy, policy.spec
        self._leaves = _sensors(policy.spec)
        self._sizes = policy.state_sizes[policy.actor_states]
        shapes = policy.spec.sensors or [(math.prod(x.shape),) for x in policy.spec.actor_leaves]
        #: The shape of one row of each input.
        self.shapes = {f"obs_{i}": shape for i, shape in enumerate(shapes)}
        if policy.spec.actions.heads:
            self.shapes["action_masks"] = (int(policy.spec.actions.counts.sum()),)
        if self._sizes:
            self.shapes["recurrent_in"] = (1, sum(self._sizes))

    def decide(self, given: Tensors) -> Decision:
        inputs = {MASK: given["action_masks"] > 0} if "action_masks" in given else {}
        for name, leaf in self._leaves:
            x = given[name]
            if isinstance(leaf.space, Present):
                inputs[leaf.name] = tf.reduce_sum(tf.abs(x), -1) > 0
            elif leaf.among:
                inputs[leaf.name] = x
            elif _is_bytes(leaf):  # They stay floats, since the runtime has no uint8.
                inputs[leaf.name] = x * 255
            else:
                dtype = self._spec.layout[leaf.name][1]
                inputs[leaf.name] = tf.cast(tf.reshape(x, (-1, *leaf.shape)), dtype)
        for i, (start, end) in enumerate(itertools.pairwise(np.cumsum([0, *self._sizes]))):
            inputs[f"state_{i}"] = given["recurrent_in"][:, 0, start:end]
        return self._policy.decide(inputs)

    def outputs(self, decision: Decision) -> Tensors:
        actions, layout = self._spec.actions, self._policy.noise_layout
        rows = tf.shape(next(iter(decision.sample.values())))[0]
        drawn = {kind: _draw(kind, [rows, *shape]) for kind, shape in layout.shapes.items()}
        sample = decision.distribution.sample(layout.noise(drawn))
        constants: dict[str, object] = {
            "version_number": [_VERSION],
            "memory_size": [sum(self._sizes)],
        }
        sizes = {"continuous": [actions.size], "discrete": [actions.counts]}
        outputs = {}
        for kind, mode in decision.sample.items():
            constants[f"{kind}_action_output_shape"] = sizes[kind]
            for prefix, x in {"": sample[kind], "deterministic_": mode}.items():
                if kind == "continuous":
                    x = tf.minimum(tf.maximum(x, actions.low), actions.high)
                outputs[f"{prefix}{kind}_actions"] = x
        if decision.state:
            outputs["recurrent_out"] = tf.concat(decision.state, axis=1)[:, None]
        return {k: tf.constant(np.array(x, np.float32)) for k, x in constants.items()} | outputs

    def examples(self, rows: int) -> Arrays:
        rooms = {x.name: self.shapes[name][0] for name, x in self._leaves if x.among}
        ours, rng = self._policy.examples(rows, rooms), np.random.default_rng(0)
        given = {name: rng.uniform(-1, 1, (rows, *shape)) for name, shape in self.shapes.items()}
        for name, leaf in self._leaves:
            if isinstance(leaf.space, Present):
                given[name] *= ours[leaf.name][..., None]
            else:
                given[name].flat[:] = ours[leaf.name].ravel() / (255 if _is_bytes(leaf) else 1)
        return {name: values.astype(np.float32) for name, values in given.items()}


def _sensors(spec: Spec) -> list[tuple[str, Leaf]]:
    """Each of the actor's leaves, after the name of the input that it comes from."""
    lacking = {
        "`frame_stack`. Stack in the game's own sensors": spec.frame_stack > 1,
        "`input_keys`": spec.actor_info_leaves,
        "`agent_id`": spec.agent_id,
        "`point_at`": spec.point_at,
        "masks that depend on earlier choices": spec.tables,
        "an observation from outside Unity that is more than vectors": not spec.sensors
        and any(leaf.among or len(leaf.shape) > 1 for leaf in spec.actor_leaves),
    }
    for what in filter(lacking.get, lacking):
        raise UsageError(f"Unity's runtime cannot give a model what it needs for {what}.")
    if spec.sensors:
        return [(f"obs_{x.path[0] if spec.sensors[1:] else 0}", x) for x in spec.actor_leaves]
    return [(f"obs_{i}", leaf) for i, leaf in enumerate(spec.actor_leaves)]


def _is_bytes(leaf: Leaf) -> bool:
    return leaf.space.dtype == np.uint8 and len(leaf.shape) == 3


def _draw(kind: str, shape: list[tf.Tensor | int]) -> tf.Tensor:
    if kind == "normal":
        return tf.random.normal(shape)
    uniform = tf.clip_by_value(tf.random.uniform(shape), 2**-24, 1 - 2**-24)
    return uniform if kind == "uniform" else -tf.math.log(-tf.math.log(uniform))
