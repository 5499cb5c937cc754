"""A policy and a `TensorEnv` stepping together inside one program."""

import functools
from typing import Any

import tensorflow as tf

from tfppo.distributions.action import draw_noise
from tfppo.envs.spaces import assemble, stored_dtype
from tfppo.envs.spec import MASK
from tfppo.maths.loops import scan
from tfppo.networks.policy import Policy
from tfppo.tensor.env import TensorEnv

Tensors = dict[str, Any]


class Unroll:
    """The *carry* is what a lane takes from step to step: `env`, `memory`, `return`, `length`."""

    def __init__(self, env: TensorEnv, policy: Policy, lanes: int, time_limit: int) -> None:
        self.env, self.policy, self.lanes, self.time_limit = env, policy, lanes, time_limit

    def start(self, seed: tf.Tensor) -> Tensors:
        sizes = self.policy.state_sizes[self.policy.actor_states]
        return {
            "env": self.env.initial(seed, self.lanes),
            "memory": [tf.zeros((self.lanes, size)) for size in sizes],
            "return": tf.zeros(self.lanes),
            "length": tf.zeros(self.lanes, tf.int32),
        }

    def draw(self, seed: tf.Tensor, steps: int) -> Tensors:
        """All that is random, [steps, ...]. It costs far less in bulk, and outside XLA."""
        actions, seeds = self.policy.spec.actions, tf.random.split(seed, 3)
        shape = steps, self.lanes
        starts = self.env.initial(seeds[0], steps * self.lanes)
        return {
            "start": tf.nest.map_structure(lambda x: tf.reshape(x, (*shape, *x.shape[1:])), starts),
            "noise": draw_noise(seeds[1], shape, actions.heads, actions.width, actions.size),
            "seed": tf.random.split(seeds[2], steps),
        }

    def run(self, carry: Tensors, drawn: Tensors) -> tuple[Tensors, Tensors]:
        """The last carry, and each step's `row` and the carry `after` it, before any reset."""
        _, example = self._step(carry, tf.nest.map_structure(lambda x: x[0], drawn))
        return scan(self._step, carry, drawn, tf.nest.map_structure(lambda x: x.dtype, example))

    def observe(self, state: Any) -> Tensors:
        """The policy's inputs by name, and any action mask."""
        observation, spec = self.env.observe(state), self.policy.spec
        seen = {MASK: tf.cast(observation[MASK], tf.bool)} if spec.mask_size else {}
        for leaf in spec.observation_leaves:
            seen[leaf.name] = tf.cast(leaf.pick(observation), stored_dtype(leaf.space))
        return seen

    def _step(self, carry: Tensors, drawn: Tensors) -> tuple[Tensors, Tensors]:
        policy, seen = self.policy, self.observe(carry["env"])
        outputs = policy.forward(seen, carry["memory"], critic=False)
        sample = policy.distribution(outputs.parameters, seen.get(MASK)).choose(drawn["noise"])
        action = assemble(policy.spec.action_space, iter(policy.decode(sample).values()).__next__)
        state, reward, terminated = self.env.transition(carry["env"], action, drawn["seed"])

        reward, length = tf.cast(reward, tf.float32), carry["length"] + 1
        ended = terminated | (length >= self.time_limit)
        row = {"reward": reward, "terminated": terminated, "last": ended, "first": length == 1}
        row |= {key if key == MASK else f"observation/{key}": x for key, x in seen.items()}
        row |= {f"action/{kind}": x for kind, x in sample.items()}
        row |= {f"state/{i}": x for i, x in enumerate(carry["memory"])}

        after = {"env": state, "return": carry["return"] + reward, "length": length}
        going_on = after | {"memory": outputs.state}
        anew = tf.nest.map_structure(tf.zeros_like, going_on) | {"env": drawn["start"]}
        carry = tf.nest.map_structure(functools.partial(_where, ended), anew, going_on)
        return carry, {"row": row, "after": after}


def _where(lanes: tf.Tensor, chosen: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.reshape(lanes, (-1, *[1] * (len(other.shape) - 1))), chosen, other)
