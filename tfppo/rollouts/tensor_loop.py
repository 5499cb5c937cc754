"""A policy and a `CompiledEnv` stepping together inside one program."""

import functools
from typing import Any

import tensorflow as tf

from tfppo.backend.programs import graph
from tfppo.envs.episodes import NO_LIMIT, episode_ends
from tfppo.envs.masks import mask_parts
from tfppo.envs.spaces import MASK, assemble
from tfppo.errors import EnvError
from tfppo.maths.loops import scan, where_rows
from tfppo.networks.layer import flatten
from tfppo.networks.policy import Policy
from tfppo.networks.row_noise import DROPOUT_SEED
from tfppo.rollouts.layout import keeps_states
from tfppo.rollouts.tensor_info import InfoReader, shaped
from tfppo.tensor.env import Batched, CompiledEnv, Transition

Tensors = dict[str, Any]


class TensorLoop:
    """The *carry* is what a lane takes from step to step: `env`, `memory`, and episode totals."""

    def __init__(self, env: CompiledEnv, policy: Policy, lanes: int, reader: InfoReader) -> None:
        self.env, self.policy, self.lanes, self.reader = env, policy, lanes, reader
        self._noise = policy.noise_layout

    @property
    def time_limit(self) -> int:
        return self.env.max_episode_steps or NO_LIMIT

    def start(self, seed: tf.Tensor) -> Tensors:
        sizes = self.policy.state_sizes[self.policy.actor_states]
        carry = {
            "env": self.env.batched().initial(seed, self.lanes),
            "memory": [tf.zeros((self.lanes, size)) for size in sizes],
            "return": tf.zeros(self.lanes),
            "length": tf.zeros(self.lanes, tf.int32),
        }
        return carry | ({"sums": tf.zeros((self.lanes, n))} if (n := self.reader.size) else {})

    def draw(self, seed: tf.Tensor, steps: int) -> Tensors:
        """All that is random, [steps, ...]. It costs far less in bulk, and outside XLA."""
        seeds, shape = tf.random.split(seed, 3), (steps, self.lanes)
        drawn = {
            "noise": self._noise.draw_stateless(seeds[1], shape),
            "seed": tf.random.split(seeds[2], steps),
        }
        if self.env.is_xla:
            drawn["start"] = tf.random.split(seeds[0], steps)
        else:
            starts = self.env.batched().initial(seeds[0], steps * self.lanes)
            drawn["start"] = tf.nest.map_structure(
                lambda x: tf.reshape(x, (*shape, *x.shape[1:])), starts
            )
        if self.policy.has_dropout:
            seed = tf.random.fold_in(seeds[1], 2)
            drawn[DROPOUT_SEED] = tf.random.stateless_uniform(shape, seed, 0, 2**31, tf.int64)
        return drawn

    def run(self, carry: Tensors, drawn: Tensors) -> tuple[Tensors, Tensors]:
        """The last carry. And by step: the `row`, and the `totals` and what was seen `after` it."""
        first = tf.nest.map_structure(lambda x: x[0], drawn)
        step = graph(functools.partial(self._step, self.env.batched()))
        _, kept = step.get_concrete_function(carry, first).structured_outputs
        return scan(step, carry, drawn, tf.nest.map_structure(lambda x: x.dtype, kept))

    def _observe(self, env: Batched, state: Any) -> Tensors:
        """The policy's inputs by name, as the environment gives them, and any action mask."""
        observation, spec = env.observe(state), self.policy.spec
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
        """What was seen, in the types of the spaces."""
        layout = self.policy.spec.layout
        return {
            name: tf.cast(x, layout[name][1]) if name != MASK else x for name, x in seen.items()
        }

    def _step(self, env: Batched, carry: Tensors, drawn: Tensors) -> tuple[Tensors, Tensors]:
        policy, seen = self.policy, self._observe(env, carry["env"])
        memory = {f"state_{i}": x for i, x in enumerate(carry["memory"])}
        seeds = {DROPOUT_SEED: drawn[DROPOUT_SEED]} if policy.has_dropout else {}
        inputs = self.stored(seen) | memory | seeds
        decision = policy.decide(inputs, self._noise.noise(drawn["noise"]))
        action = assemble(policy.spec.action_space, decision.action.values())
        step = Transition.of(env.transition(carry["env"], action, drawn["seed"]))

        row, length = self.reader.read(step.reward, step.info, self.lanes), carry["length"] + 1
        terminated = tf.cast(shaped(step.terminated, (self.lanes,), "terminated"), tf.bool)
        ended = episode_ends(terminated, False, length, self.time_limit)
        row |= {"terminated": terminated, "last": ended, "first": length == 1}
        row |= {
            key if key == MASK else f"observation/{key}": x for key, x in (seen | seeds).items()
        }
        row |= {f"action/{kind}": x for kind, x in decision.sample.items()}
        if keeps_states(policy):
            row |= {f"state/{i}": x for i, x in enumerate(carry["memory"])}

        totals = {"return": carry["return"] + row["reward"], "length": length}
        amounts = {"amounts": row.pop("amounts")} if self.reader.size else {}
        totals |= {"sums": carry["sums"] + amounts["amounts"]} if amounts else {}
        carry = totals | {"memory": decision.state}
        carry = tf.nest.map_structure(lambda x: where_rows(ended, tf.zeros_like(x), x), carry)
        carry["env"] = self._restarted(env, step.state, ended, drawn["start"])
        after = self._observe(env, step.state)
        return carry, {"row": row, "totals": totals | amounts, "after": after}

    def _restarted(self, env: Batched, state: Any, ended: tf.Tensor, start: Any) -> Any:
        """`start` has new states, or else the seed for them."""

        def merged(starts: Any) -> Any:
            return tf.nest.map_structure(functools.partial(where_rows, ended), starts, state)

        if not self.env.is_xla:
            return merged(start)
        return tf.cond(
            tf.reduce_any(ended), lambda: merged(env.initial(start, self.lanes)), lambda: state
        )
