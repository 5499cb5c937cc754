"""A policy and a `TensorEnv` stepping together inside one program."""

import functools
from typing import Any

import tensorflow as tf

from tfppo.envs.episodes import NO_LIMIT, episode_ends
from tfppo.envs.masks import mask_parts
from tfppo.envs.spaces import MASK, assemble
from tfppo.errors import EnvError
from tfppo.maths.loops import scan, where_rows
from tfppo.networks.layer import flatten
from tfppo.networks.policy import Policy
from tfppo.networks.row_noise import DROPOUT_SEED
from tfppo.rollouts.layout import keeps_states
from tfppo.tensor.env import TensorEnv

Tensors = dict[str, Any]


class TensorLoop:
    """The *carry* is what a lane takes from step to step: `env`, `memory`, `return`, `length`."""

    def __init__(self, env: TensorEnv, policy: Policy, lanes: int) -> None:
        self.env, self.policy, self.lanes = env, policy, lanes
        self._noise = policy.noise_layout

    @property
    def time_limit(self) -> int:
        return self.env.max_episode_steps or NO_LIMIT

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
        seeds, shape = tf.random.split(seed, 3), (steps, self.lanes)
        starts = self.env.initial(seeds[0], steps * self.lanes)
        drawn = {
            "start": tf.nest.map_structure(lambda x: tf.reshape(x, (*shape, *x.shape[1:])), starts),
            "noise": self._noise.draw_stateless(seeds[1], shape),
            "seed": tf.random.split(seeds[2], steps),
        }
        if self.policy.has_dropout:
            seed = tf.random.fold_in(seeds[1], 2)
            drawn[DROPOUT_SEED] = tf.random.stateless_uniform(shape, seed, 0, 2**31, tf.int64)
        return drawn

    def run(self, carry: Tensors, drawn: Tensors) -> tuple[Tensors, Tensors]:
        """The last carry, and each step's `row` and the carry `after` it, before any reset."""
        _, example = self._step(carry, tf.nest.map_structure(lambda x: x[0], drawn))
        return scan(self._step, carry, drawn, tf.nest.map_structure(lambda x: x.dtype, example))

    def observe(self, state: Any) -> Tensors:
        """The policy's inputs by name, as the environment gives them, and any action mask."""
        observation, spec = self.env.observe(state), self.policy.spec
        seen, rows = {}, tf.nest.flatten(state)[0].shape[0]
        if spec.mask_size:
            parts = mask_parts(observation[MASK], spec.action_space, batched=True)
            seen[MASK] = tf.concat([flatten(tf.cast(part, tf.bool)) for part in parts], 1)
        for leaf in spec.observation_leaves:
            seen[leaf.name] = values = tf.convert_to_tensor(leaf.pick(observation))
            if not values.shape.is_compatible_with(expected := (rows, *leaf.shape)):
                raise EnvError(
                    f"The environment's observe() gave {leaf.name} the shape {values.shape} for "
                    f"{rows} states. Its space makes that {expected}."
                )
        return seen

    def stored(self, seen: Tensors) -> Tensors:
        """What `observe` gave, in the types of the spaces."""
        layout = self.policy.spec.layout
        return {
            name: tf.cast(x, layout[name][1]) if name != MASK else x for name, x in seen.items()
        }

    def _step(self, carry: Tensors, drawn: Tensors) -> tuple[Tensors, Tensors]:
        policy, seen = self.policy, self.observe(carry["env"])
        memory = {f"state_{i}": x for i, x in enumerate(carry["memory"])}
        seeds = {DROPOUT_SEED: drawn[DROPOUT_SEED]} if policy.has_dropout else {}
        inputs = self.stored(seen) | memory | seeds
        decision = policy.decide(inputs, self._noise.noise(drawn["noise"]))
        action = assemble(policy.spec.action_space, decision.action.values())
        state, reward, terminated = self.env.transition(carry["env"], action, drawn["seed"])

        reward, length = tf.cast(reward, tf.float32), carry["length"] + 1
        ended = episode_ends(terminated, False, length, self.time_limit)
        row = {"reward": reward, "terminated": terminated, "last": ended, "first": length == 1}
        row |= {
            key if key == MASK else f"observation/{key}": x for key, x in (seen | seeds).items()
        }
        row |= {f"action/{kind}": x for kind, x in decision.sample.items()}
        if keeps_states(policy):
            row |= {f"state/{i}": x for i, x in enumerate(carry["memory"])}

        after = {"env": state, "return": carry["return"] + reward, "length": length}
        going_on = after | {"memory": decision.state}
        anew = tf.nest.map_structure(tf.zeros_like, going_on) | {"env": drawn["start"]}
        carry = tf.nest.map_structure(functools.partial(where_rows, ended), anew, going_on)
        return carry, {"row": row, "after": after}
