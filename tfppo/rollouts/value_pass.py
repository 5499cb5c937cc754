"""What is added to a rollout after acting, in batches: values, log-probabilities and advantages."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfppo.backend.programs import Program, graph, suits_xla
from tfppo.config import Config
from tfppo.envs.recipe import call_with, load
from tfppo.errors import UsageError
from tfppo.maths import advantages
from tfppo.maths.loops import in_pieces, loop, scan
from tfppo.networks.normalizer import CLIP
from tfppo.networks.policy import Policy
from tfppo.rollout import Rollout
from tfppo.rollouts.batches import BatchSizes, ceil_div
from tfppo.rollouts.buffer import Buffer

Estimator = Callable[..., tuple[tf.Tensor, tf.Tensor]]

_READ = ("observation", "action", "action_mask", "state", "first", "active")


class ValuePass:
    """Fills in one policy's buffer. `bootstraps` holds the observations after its cut traces."""

    def __init__(
        self,
        policy: Policy,
        buffer: Buffer,
        bootstraps: Buffer,
        config: Config,
        estimator: Estimator | None = None,
    ) -> None:
        self.policy, self.buffer, self.bootstraps, self.config = policy, buffer, bootstraps, config
        if estimator is None and ":" in config.advantage:
            estimator = load(config.advantage, "advantage")
        #: A user's estimator may use Python's control flow on tensors, and ops that XLA lacks.
        self.own_estimator = estimator is not None
        self._estimator = call_with(
            estimator or getattr(advantages, config.advantage),
            gamma=config.gamma,
            lam=config.lam,
            horizon=config.nstep_horizon,
        )
        self._xla = suits_xla(policy, config)
        #: Rows per pass beyond which a larger batch is no faster.
        self._enough = 4096 if self._xla else 256
        #: What each lane takes into the next rollout: its discounted return and its critic's state.
        sizes = policy.state_sizes[policy.actor_states.stop :]
        self._return = tf.Variable(tf.zeros(buffer.lanes), trainable=False)
        self._memory = [tf.Variable(tf.zeros((buffer.lanes, n)), trainable=False) for n in sizes]
        self.variables = [self._return, *self._memory]
        self._cut = tf.Variable(0, dtype=tf.int64, trainable=False)

        program = functools.partial(Program, trace=not config.eager, version=self.version)
        self._appraise_program = program(self._appraise, xla=self._xla)
        self.estimate = program(self._estimate, xla=self._xla and not self.own_estimator)

    def version(self) -> Any:
        return self.buffer.version, self.bootstraps.version

    def appraise(self, carried: np.ndarray) -> None:
        """Completes a new rollout. The first rows of the `carried` lanes keep their log_prob."""
        self._appraise_program(carried, np.int64(self.bootstraps.size))

    def _appraise(self, carried: tf.Tensor, cut: tf.Tensor) -> None:
        buffer, policy = self.buffer, self.policy
        self._cut.assign(cut)
        if policy.reward_normalizer:
            self._normalize_rewards()
        if len(policy.experts) > 1:
            task = buffer.take(
                tf.range(buffer.capacity * buffer.lanes),
                [f"observation/{policy.task_element()[0]}"],
            )
            expert = policy.expert_of(Rollout.from_keys(task).observation)
            expert = tf.clip_by_value(tf.cast(expert, tf.int64), 0, len(policy.experts) - 1)
            buffer["expert"].assign(tf.reshape(expert, (buffer.capacity, buffer.lanes)))
        start = [tf.identity(state) for state in self._memory]
        log_prob, value, next_value, after = self._evaluate(start)
        keep = (tf.range(buffer.capacity) == 0)[:, None, None] & carried[:, None]
        buffer["log_prob"].assign(tf.where(keep, buffer["log_prob"], log_prob))
        buffer["value"].assign(value)
        buffer["next_value"].assign(next_value)
        for i, memory in enumerate(self._memory):
            states = tf.concat([start[i][None], after[i]], axis=0)
            before = tf.where(buffer["first"][..., None], 0.0, states[:-1])
            buffer[f"state/{policy.actor_states.stop + i}"].assign(before)
            memory.assign(self._after_valid_rows(states))

    def _estimate(self, rollout: Rollout | None = None) -> None:
        rollout = rollout or self.buffer.rollout()
        if self.own_estimator and not self.config.eager:  # Traced on its own, for AutoGraph.
            results = graph(lambda: self._estimator(rollout), autograph=True)()
        else:
            results = self._estimator(rollout)
        shape = (self.buffer.capacity, self.buffer.lanes)
        if not (isinstance(results, tuple | list) and len(results) == 2):
            raise UsageError("An estimator must return two tensors: advantages and value targets.")
        for key, result in zip(("advantage", "target"), results, strict=True):
            result = tf.cast(result, tf.float32)
            if not result.shape.is_compatible_with(shape):
                raise UsageError(
                    f"The estimator's {key} is {result.shape}, not [time, lane] {shape}."
                )
            self.buffer[key].assign(tf.where(self.buffer["valid"], result, 0.0))

    def estimate_again(self) -> None:
        """Estimates with the current networks. The buffer's values stay those at collection."""
        rollout = self.buffer.rollout()
        start = [state[0] for state in rollout.state[self.policy.actor_states.stop :]]
        log_prob, value, next_value, _ = self._evaluate(start)
        self._estimate(
            rollout.replace(current_log_prob=log_prob, value=value, next_value=next_value)
        )

    def _normalize_rewards(self) -> None:
        reward, gamma = tf.identity(self.buffer["reward"]), self.config.gamma
        decay = tf.where(self.buffer["first"], 0.0, gamma)
        # The sum looks back in time, and row -1 holds what the last rollout left.
        terms = tf.concat([self._return[None], reward], axis=0)[::-1]
        running = advantages.discounted_sum(terms, tf.pad(decay, [[1, 0], [0, 0]])[::-1])[::-1]
        self._return.assign(self._after_valid_rows(running))
        self.buffer["running_return"].assign(running[1:])
        scaled = reward * self.policy.reward_normalizer.scale.value  # type: ignore[union-attr]
        self.buffer["reward"].assign(tf.clip_by_value(scaled, -CLIP, CLIP))

    def _after_valid_rows(self, history: tf.Tensor) -> tf.Tensor:
        """Of `history` [1 + time, lane, ...], each lane's entry after its last valid row."""
        count = tf.reduce_sum(tf.cast(self.buffer["valid"], tf.int32), axis=0)
        return tf.gather_nd(history, tf.stack([count, tf.range(self.buffer.lanes)], axis=1))

    def _evaluate(self, start: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, Any]:
        """Every row's log-probability, value, next value and the critic's state after it.

        The actor starts each chunk from its stored state, as in the update. A separate critic
        runs on from `start` through the whole lane.
        """
        buffer, policy = self.buffer, self.policy
        cuts = BatchSizes.of(self.config, buffer.capacity, buffer.lanes)
        rows = self.config.microbatch_size or max(cuts.minibatch * cuts.length, self._enough)
        rows = rows if policy.state_sizes else min(rows, self._enough)
        sizes = [len(policy.ratio_groups), 1, *policy.state_sizes[policy.critic_states]]
        keys = [key for key in buffer if key.partition("/")[0] in _READ]
        width = buffer.lanes if policy.state_sizes else cuts.chunks

        def block(index: tf.Tensor, memory: list[tf.Tensor]) -> tf.Tensor:
            """[length, width, sizes] for the chunks that start at one time."""

            def piece(lanes: tf.Tensor) -> tf.Tensor:
                some = Rollout.from_keys(buffer.chunks(index * width + lanes, cuts.length, keys))
                state = [*some.state[policy.actor_states], *(tf.gather(m, lanes) for m in memory)]
                first = tf.reshape(some.first, (cuts.length, -1))
                outputs = policy.forward(some.observation, state, first, some.active)
                distribution = policy.distribution(outputs.parameters, some.action_mask)
                log_prob = distribution.log_prob(some.action, policy.ratio_groups.values())
                columns = [log_prob, outputs.value[:, None], *outputs.state[policy.critic_states]]
                packed = tf.reshape(tf.concat(columns, axis=1), (cuts.length, -1, sum(sizes)))
                return tf.transpose(packed, (1, 0, 2))

            return tf.transpose(in_pieces(piece, width, max(1, rows // cuts.length)), (1, 0, 2))

        def onwards(memory: list[tf.Tensor], index: tf.Tensor) -> tuple[Any, tf.Tensor]:
            packed = block(index, memory)
            return tf.split(packed[-1], sizes, axis=1)[2 : 2 + len(memory)], packed

        blocks = cuts.chunks // width
        packed = block(0, start) if blocks == 1 else scan(onwards, start, tf.range(blocks))[1]
        packed = tf.reshape(packed, (-1, buffer.lanes, sum(sizes)))[: buffer.capacity]
        log_prob, value, *after = tf.split(packed, sizes, axis=-1)
        return log_prob, value[..., 0], self._next_values(value[..., 0], after, rows), after

    def _next_values(self, value: tf.Tensor, after: list[tf.Tensor], rows: int) -> tf.Tensor:
        """The next row's value, except where `bootstraps` says what followed."""
        table, count = self.bootstraps, tf.cast(self._cut, tf.int32)
        size, spare = (
            min(rows, table.capacity, max(self.buffer.lanes, 16)),
            value.shape.num_elements(),
        )
        after = [tf.reshape(state, (spare, -1)) for state in after]

        def piece(i: tf.Tensor, next_value: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            entries = i * size + tf.range(size)
            taken = table.take(tf.minimum(entries, count - 1))
            row = tf.cast(taken.pop("row"), tf.int32)
            observation, state = (
                Rollout.from_keys(taken).observation,
                [tf.gather(s, row) for s in after],
            )
            values = self.policy.forward(observation, state, actor=False).value
            row = tf.where(entries < count, row, spare)
            return i + 1, tf.tensor_scatter_nd_update(next_value, row[:, None], values)

        shifted = tf.pad(tf.reshape(advantages.later(value), [-1]), [[0, 1]])
        _, next_value = loop(lambda i, _: i < ceil_div(count, size), piece, (0, shifted))
        return tf.where(self.buffer["terminated"], 0.0, tf.reshape(next_value[:-1], value.shape))
