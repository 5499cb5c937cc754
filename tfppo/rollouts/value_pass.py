"""Completes a rollout after acting, in batches: values, log-probabilities and advantages."""

import functools
from collections.abc import Hashable

import numpy as np
import tensorflow as tf

from tfppo.backend import graphs, private
from tfppo.backend.programs import Execution, Program
from tfppo.maths import advantages
from tfppo.maths.loops import in_pieces, loop, scan
from tfppo.networks.normalizer import CLIP
from tfppo.networks.policy import Policy
from tfppo.networks.recurrent import State
from tfppo.rollout import Rollout
from tfppo.rollouts.batches import BatchSettings, BatchSizes, ceil_div
from tfppo.rollouts.buffer import Buffer
from tfppo.rollouts.estimator import ESTIMATES, Estimator

_READ = ("observation", "action", "action_mask", "state", "first", "active")


class ValuePass:
    """Fills in one policy's buffer. `bootstraps` holds the observations after its cut traces."""

    def __init__(
        self,
        policy: Policy,
        buffer: Buffer,
        bootstraps: Buffer,
        estimator: Estimator,
        gamma: float,
        batches: BatchSettings,
        execution: Execution,
    ) -> None:
        self.policy, self.buffer, self.bootstraps = policy, buffer, bootstraps
        self._estimator, self._gamma = estimator, gamma
        self._batches, self._execution = batches, execution
        #: What each lane takes into the next rollout: its discounted return and its critic's state.
        sizes = policy.state_sizes[policy.actor_states.stop :]
        self._return = tf.Variable(tf.zeros(buffer.lanes), trainable=False)
        self._memory = [tf.Variable(tf.zeros((buffer.lanes, n)), trainable=False) for n in sizes]
        self.variables = [self._return, *self._memory]
        self._cut = tf.Variable(0, dtype=tf.int64, trainable=False)
        #: For each of the `ESTIMATES`: the count of `Buffer.write`s and the values that we know of.
        self._known: dict[str, tuple[int, np.ndarray]] = {}

        program = functools.partial(Program, eager=execution.eager, version=self.version)
        self._complete_program = program(self._complete, xla=self._networks_use_xla)
        self._evaluate_program = program(self._evaluate_again, xla=self._networks_use_xla)
        self.estimate_program = program(self._estimate, xla=self.estimator_uses_xla)

    def version(self) -> Hashable:
        return self.buffer.version, self.bootstraps.version

    def complete(self, carried: np.ndarray) -> None:
        """Completes a new rollout. The first rows of the `carried` lanes keep their log_prob."""
        self._complete_program(carried, np.int64(self.bootstraps.size))
        self.remember(np.zeros(2, bool))

    def estimate(self, overwrite: bool) -> None:
        keep = np.zeros(2, bool) if overwrite else self.written_by_user()
        self.estimate_program(keep, {})
        self.remember(keep)

    def estimate_again(self, keep: tf.Tensor) -> None:
        """Estimates with the current networks. The buffer's values stay those at collection."""
        self.estimate_program(keep, self._evaluate_program())

    def written_by_user(self) -> np.ndarray:
        """Which of the `ESTIMATES` hold something else than we last put there."""

        def changed(key: str) -> bool:
            writes, values = self._known.get(key, (0, np.zeros(0)))
            same = np.array_equal(self.buffer[key].numpy(), values, equal_nan=True)
            return writes != self.buffer.writes[key] or not same

        return np.array(list(map(changed, ESTIMATES)))

    def remember(self, keep: np.ndarray) -> None:
        """Notes that we have written those of the `ESTIMATES` that were not to be kept."""
        for key, kept in zip(ESTIMATES, keep, strict=True):
            if not kept:
                self._known[key] = self.buffer.writes[key], self.buffer[key].numpy()

    def estimator_uses_xla(self) -> bool:
        return self._execution.uses_xla(lambda: self._estimator_suits_xla)

    @functools.cached_property
    def _estimator_suits_xla(self) -> bool:
        """A user's estimator may have ops that XLA lacks."""
        return graphs.suits_xla(lambda: self._estimator(self.buffer.rollout()), loops=True)

    def _networks_use_xla(self) -> bool:
        return self._execution.uses_xla(lambda: self.policy.suits_xla)

    def _complete(self, carried: tf.Tensor, cut: tf.Tensor) -> None:
        buffer, policy = self.buffer, self.policy
        self._cut.assign(cut)
        if policy.reward_normalizer:
            self._normalize_rewards()
        if len(policy.experts) > 1:
            everything = tf.range(buffer.capacity * buffer.lanes)
            task = buffer.take(everything, [f"observation/{policy.task_element()[0]}"])
            expert = policy.expert_of(Rollout.from_keys(task).observation)
            expert = tf.clip_by_value(tf.cast(expert, tf.int64), 0, len(policy.experts) - 1)
            buffer.assign("expert", tf.reshape(expert, (buffer.capacity, buffer.lanes)))
        start = [tf.identity(state) for state in self._memory]
        log_prob, value, next_value, after = self._evaluate(start)
        keep = (tf.range(buffer.capacity) == 0)[:, None, None] & carried[:, None]
        buffer.assign("log_prob", tf.where(keep, buffer["log_prob"], log_prob))
        buffer.assign("value", value)
        buffer.assign("next_value", next_value)
        if policy.values_drift:
            shift, scale = policy.value_units(buffer["expert"].value())
            buffer.assign("normalized_value", (value - shift) * scale)
        for i, memory in enumerate(self._memory):
            states = tf.concat([start[i][None], after[i]], axis=0)
            before = tf.where(buffer["first"][..., None], 0.0, states[:-1])
            buffer.assign(f"state/{policy.actor_states.stop + i}", before)
            memory.assign(self._after_valid_rows(states))

    def _estimate(self, keep: tf.Tensor, current: dict[str, tf.Tensor]) -> None:
        results = self._estimator(self.buffer.rollout().replace(**current))
        for i, (key, result) in enumerate(zip(ESTIMATES, results, strict=True)):
            result = tf.where(keep[i], self.buffer[key], result)
            self.buffer.assign(key, tf.where(self.buffer["valid"], result, 0.0))

    def _evaluate_again(self) -> dict[str, tf.Tensor]:
        states = self.buffer.rollout().state[self.policy.actor_states.stop :]
        log_prob, value, next_value, _ = self._evaluate([state[0] for state in states])
        return {"current_log_prob": log_prob, "value": value, "next_value": next_value}

    def _normalize_rewards(self) -> None:
        reward, gamma = tf.identity(self.buffer["reward"]), self._gamma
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

    def _evaluate(self, start: State) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, State]:
        """Every row's log-probability, value, next value and the critic's state after it.

        The actor starts each chunk from its stored state, as in the update. A separate critic
        runs on from `start` through the whole lane.
        """
        buffer, policy = self.buffer, self.policy
        batch = BatchSizes.of(
            self._batches, buffer.capacity, buffer.lanes, bool(policy.state_sizes)
        )
        # Rows per pass beyond which a larger batch is no faster.
        enough = 4096 if private.in_xla() else 256
        rows = self._batches.microbatch_size or max(batch.minibatch * batch.length, enough)
        rows = rows if policy.state_sizes else min(rows, enough)
        sizes = [len(policy.ratio_groups), 1, *policy.state_sizes[policy.critic_states]]
        keys = [key for key in buffer if key.partition("/")[0] in _READ]
        width = buffer.lanes if policy.state_sizes else batch.chunks

        def block(index: tf.Tensor, memory: list[tf.Tensor]) -> tf.Tensor:
            """[length, width, sizes] for the chunks that start at one time."""

            def piece(lanes: tf.Tensor) -> tf.Tensor:
                some = Rollout.from_keys(buffer.chunks(index * width + lanes, batch.length, keys))
                state = [*some.state[policy.actor_states], *(tf.gather(m, lanes) for m in memory)]
                first = tf.reshape(some.first, (batch.length, -1))
                outputs = policy.forward(some.observation, state, first, some.active)
                distribution = policy.distribution(outputs.parameters, some.action_mask)
                log_prob = distribution.log_prob(some.action, policy.ratio_groups.values())
                columns = [log_prob, outputs.value[:, None], *outputs.state[policy.critic_states]]
                packed = tf.reshape(tf.concat(columns, axis=1), (batch.length, -1, sum(sizes)))
                return tf.transpose(packed, (1, 0, 2))

            return tf.transpose(in_pieces(piece, width, max(1, rows // batch.length)), (1, 0, 2))

        def onwards(memory: list[tf.Tensor], index: tf.Tensor) -> tuple[State, tf.Tensor]:
            packed = block(index, memory)
            return tf.split(packed[-1], sizes, axis=1)[2 : 2 + len(memory)], packed

        blocks = batch.chunks // width
        packed = block(0, start) if blocks == 1 else scan(onwards, start, tf.range(blocks))[1]
        packed = tf.reshape(packed, (-1, buffer.lanes, sum(sizes)))[: buffer.capacity]
        log_prob, value, *after = tf.split(packed, sizes, axis=-1)
        return log_prob, value[..., 0], self._next_values(value[..., 0], after, rows), after

    def _next_values(self, value: tf.Tensor, after: list[tf.Tensor], rows: int) -> tf.Tensor:
        """The next row's value, except where `bootstraps` says what followed."""
        table, count = self.bootstraps, tf.cast(self._cut, tf.int32)
        size = min(rows, table.capacity, max(self.buffer.lanes, 16))
        spare = value.shape.num_elements()
        after = [tf.reshape(state, (spare, -1)) for state in after]

        def piece(i: tf.Tensor, next_value: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            entries = i * size + tf.range(size)
            taken = table.take(tf.minimum(entries, count - 1))
            row = tf.cast(taken.pop("row"), tf.int32)
            observation = Rollout.from_keys(taken).observation
            state = [tf.gather(each, row) for each in after]
            values = self.policy.forward(observation, state, actor=False).value
            row = tf.where(entries < count, row, spare)
            return i + 1, tf.tensor_scatter_nd_update(next_value, row[:, None], values)

        shifted = tf.pad(tf.reshape(advantages.later(value), [-1]), [[0, 1]])
        _, next_value = loop(lambda i, _: i < ceil_div(count, size), piece, (0, shifted))
        return tf.where(self.buffer["terminated"], 0.0, tf.reshape(next_value[:-1], value.shape))
