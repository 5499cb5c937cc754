"""Completes a rollout after acting, in batches: values, log-probabilities and advantages."""

import functools
from collections.abc import Hashable

import numpy as np
import tensorflow as tf

from tfppo.backend import graphs, variables
from tfppo.backend.programs import Execution, Program
from tfppo.maths import advantages
from tfppo.maths.loops import loop, merge_axes
from tfppo.networks.memory.recurrent import State
from tfppo.networks.memory.state_history import StateHistory
from tfppo.networks.policy import ForwardPass, Policy
from tfppo.rollout import Rollout
from tfppo.rollouts.actor import traced_parts
from tfppo.rollouts.batches import BatchSettings, ceil_div
from tfppo.rollouts.buffer import ESTIMATES, Buffer
from tfppo.rollouts.estimator import Estimator
from tfppo.rollouts.pieces import Pieces
from tfppo.rollouts.rewards import RewardScaler
from tfppo.rollouts.sweep import Sweep


class ValuePass:
    """Fills in one policy's buffer. `bootstraps` holds the observations after its cut traces."""

    def __init__(
        self,
        policy: Policy,
        buffer: Buffer,
        bootstraps: Buffer,
        estimator: Estimator,
        stream_estimator: Estimator,
        batches: BatchSettings,
        execution: Execution,
        pieces: Pieces,
    ) -> None:
        self.pieces = pieces
        self.policy, self.buffer, self.bootstraps = policy, buffer, bootstraps
        self.estimator, self._stream_estimator = estimator, stream_estimator
        #: Set if the buffer's rewards arrive in the environment's units.
        self.scaler: RewardScaler | None = None
        self._batches, self._execution = batches, execution
        self._stored = policy.actor_states.stop if buffer.starts is None else 0
        sizes = policy.state_sizes[self._stored :]
        #: The parts of each lane's state that the actor has not stored, for the next rollout.
        self.memory = [tf.Variable(tf.zeros((buffer.lanes, n)), trainable=False) for n in sizes]
        self._cut = tf.Variable(0, dtype=tf.int64, trainable=False)
        #: For each of the `ESTIMATES`: the count of `Buffer.write`s and the values that we know of.
        self._known: dict[str, tuple[int, np.ndarray]] = {}

        program = functools.partial(Program, eager=execution.eager, version=self.version)
        networks = functools.partial(
            program, xla=self._networks_use_xla, parts=lambda: traced_parts(policy)
        )
        self._complete_program = networks(self._complete)
        self._evaluate_program = networks(self._evaluate_again)
        self.estimate_program = program(
            self._estimate, xla=self.estimator_uses_xla, parts=lambda: [estimator]
        )

    def version(self) -> Hashable:
        return self.buffer.version, self.bootstraps.version, self.pieces.limit

    def complete(self, carried: np.ndarray) -> None:
        """Completes a new rollout. The first rows of the `carried` lanes keep their log_prob."""
        if self.buffer.starts is not None:
            self.buffer.starts.reserve(self._sweep().sizes.chunks // self.buffer.lanes)
        run = functools.partial(self._complete_program, carried, np.int64(self.bootstraps.size))
        self.pieces.fitting(run, lambda: self._sweep().rows)
        self.remember(np.zeros(2, bool))

    def scale_rewards(self) -> None:
        """Brings the buffer to the units trained on, if it is not in them yet."""
        if self.scaler:
            self.scaler.finish(self.written_by_user)

    def estimate(self, overwrite: bool) -> None:
        self.scale_rewards()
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
            same = np.array_equal(variables.read(self.buffer[key]), values, equal_nan=True)
            return writes != self.buffer.writes[key] or not same

        return np.array(list(map(changed, ESTIMATES)))

    def remember(self, keep: np.ndarray) -> None:
        """Notes that we have written those of the `ESTIMATES` that were not to be kept."""
        for key, kept in zip(ESTIMATES, keep, strict=True):
            if not kept:
                self._known[key] = self.buffer.writes[key], variables.read(self.buffer[key])

    def estimator_uses_xla(self) -> bool:
        return self._execution.uses_xla(lambda: self._estimator_suits_xla)

    @functools.cached_property
    def _estimator_suits_xla(self) -> bool:
        """A user's estimator may have ops that XLA lacks."""
        return graphs.suits_xla(lambda: self.estimator(self.buffer.rollout()), loops=True)

    def _networks_use_xla(self) -> bool:
        return self._execution.uses_xla(lambda: self.policy.suits_xla)

    def _complete(self, carried: tf.Tensor, cut: tf.Tensor) -> None:
        buffer, policy = self.buffer, self.policy
        self._cut.assign(cut)
        if len(policy.experts) > 1:
            everything = tf.range(buffer.capacity * buffer.lanes)
            task = buffer.take(everything, [f"observation/{policy.task_element()[0]}"])
            expert = policy.expert_of(Rollout.from_keys(task).observation)
            expert = tf.clip_by_value(tf.cast(expert, tf.int64), 0, len(policy.experts) - 1)
            buffer.assign("expert", tf.reshape(expert, (buffer.capacity, buffer.lanes)))
        start = [tf.identity(state) for state in self.memory]
        log_prob, values, history = self._evaluate(start)
        keep = (tf.range(buffer.capacity) == 0)[:, None, None] & carried[:, None]
        buffer.assign("log_prob", tf.where(keep, buffer["log_prob"], log_prob))
        for key, value in values.items():
            buffer.assign(key, value)
        if policy.values_drift:
            shift, scale = policy.value_units(buffer["expert"].value())
            buffer.assign("normalized_value", (values["value"] - shift) * scale)
        if self.memory:
            self._store_states(history[self._stored :])

    def _store_states(self, history: StateHistory) -> None:
        """Those before each row, or before each chunk, and those that the lanes go on with."""
        buffer, lanes = self.buffer, tf.range(self.buffer.lanes)
        store = buffer if buffer.starts is None else buffer.starts
        stride = 1 if buffer.starts is None else self._sweep().sizes.length
        time = tf.minimum(stride * tf.range(store.capacity), buffer.capacity - 1)
        first = tf.gather(buffer["first"].value(), time)[..., None]
        for i, before in enumerate(history.after(*tf.meshgrid(time - 1, lanes, indexing="ij"))):
            store.assign(f"state/{self._stored + i}", tf.where(first, 0.0, before))
        ends = history.after(buffer.valid_counts() - 1, lanes)
        for memory, state in zip(self.memory, ends, strict=True):
            memory.assign(state)

    def _estimate(self, keep: tf.Tensor, current: dict[str, tf.Tensor]) -> None:
        buffer, rollout = self.buffer, self.buffer.rollout()
        streams = {key: x for key, x in current.items() if key in rollout.extras}
        rollout = rollout.replace(**{key: x for key, x in current.items() if key not in streams})
        for i, (key, result) in enumerate(zip(ESTIMATES, self.estimator(rollout), strict=True)):
            result = tf.where(keep[i], buffer[key], result)
            buffer.assign(key, tf.where(buffer["valid"], result, 0.0))
        if self.policy.spec.streams:
            self._estimate_streams(rollout, rollout.extras | streams)

    def _estimate_streams(self, rollout: Rollout, stored: dict[str, tf.Tensor]) -> None:
        """Each in the place of the reward, and in the environment's units."""
        results = []
        for i in range(len(self.policy.spec.streams)):
            own = {k: stored[f"streams/{k}"][..., i] for k in ("reward", "value", "next_value")}
            results.append(self._stream_estimator(rollout.replace(**own)))
        for key, columns in zip(ESTIMATES, zip(*results, strict=True), strict=True):
            self.buffer.assign(f"streams/{key}", tf.stack(columns, axis=-1))

    def _evaluate_again(self) -> dict[str, tf.Tensor]:
        lanes = tf.range(self.buffer.lanes)
        start = self.buffer.chunk_states(lanes, lanes)[self._stored :]
        log_prob, values, _ = self._evaluate(start)
        return {"current_log_prob": log_prob, **values}

    def _sweep(self) -> Sweep:
        return Sweep(self.policy, self.buffer, self.pieces.of(self._batches))

    def _evaluate(self, start: State) -> tuple[tf.Tensor, dict[str, tf.Tensor], StateHistory]:
        """Every row's log-probability, its values and next values by key, and the states."""
        policy, sweep = self.policy, self._sweep()

        def read(rows: Rollout, outputs: ForwardPass) -> tf.Tensor:
            distribution = policy.distribution(outputs.parameters, rows.action_mask)
            log_prob = distribution.log_prob(rows.action, policy.ratio_groups.values())
            return tf.concat([log_prob, _values(outputs)], axis=1)

        sizes = [len(policy.ratio_groups), 1 + len(policy.spec.streams)]
        columns, history = sweep.run(read, sum(sizes), start)
        log_prob, value = tf.split(columns, sizes, axis=-1)
        next_value = self._next_values(value, history[policy.critic_states], sweep.rows)
        values = {"value": value[..., 0], "next_value": next_value[..., 0]}
        if policy.spec.streams:
            values |= {"streams/value": value[..., 1:], "streams/next_value": next_value[..., 1:]}
        return log_prob, values, history

    def _next_values(self, value: tf.Tensor, history: StateHistory, rows: int) -> tf.Tensor:
        """The next row's value, except where `bootstraps` says what followed."""
        table, count = self.bootstraps, tf.cast(self._cut, tf.int32)
        size = min(rows, table.capacity, max(self.buffer.lanes, 16))
        spare, lanes = value.shape[:2].num_elements(), self.buffer.lanes

        def piece(i: tf.Tensor, next_value: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            entries = i * size + tf.range(size)
            taken = table.take(tf.minimum(entries, count - 1))
            row = tf.cast(taken.pop("row"), tf.int32)
            observation = Rollout.from_keys(taken).observation
            state = history.after(row // lanes, row % lanes)
            values = _values(self.policy.forward(observation, state, actor=False))
            row = tf.where(entries < count, row, spare)
            return i + 1, tf.tensor_scatter_nd_update(next_value, row[:, None], values)

        shifted = tf.pad(merge_axes(advantages.later(value)), [[0, 1], [0, 0]])
        _, next_value = loop(lambda i, _: i < ceil_div(count, size), piece, (0, shifted))
        next_value = tf.reshape(next_value[:-1], value.shape)
        return tf.where(self.buffer["terminated"][..., None], 0.0, next_value)


def _values(outputs: ForwardPass) -> tf.Tensor:
    """[rows, 1 + streams]: the reward's value, and then the streams'."""
    value = outputs.value[:, None]
    return value if outputs.streams is None else tf.concat([value, outputs.streams], axis=1)
