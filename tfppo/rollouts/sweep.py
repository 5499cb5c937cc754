"""Runs a policy over every row of a buffer, a microbatch at a time, with its memory running on."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfppo.backend import private
from tfppo.maths.loops import in_pieces, scan
from tfppo.networks.memory.recurrent import State
from tfppo.networks.memory.state_history import StateHistory, record_size
from tfppo.networks.policy import ForwardPass, Policy
from tfppo.networks.row_noise import DROPOUT_SEED
from tfppo.rollout import Rollout
from tfppo.rollouts.batches import BatchSettings, BatchSizes, in_segments
from tfppo.rollouts.buffer import Buffer

#: Rows per pass beyond which a larger batch is no faster.
SWEPT_ROWS, _SWEPT_WITHOUT_XLA = 4096, 256
_READ = ("observation", "action", "action_mask", "first", "active")

#: From flat rows and the policy's outputs for them to numbers that are wanted, [rows, size].
Reader = Callable[[Rollout, ForwardPass], tf.Tensor]


def forward_rows(
    policy: Policy, rows: Rollout, steps: int, state: State, **options: bool
) -> tuple[ForwardPass, StateHistory]:
    """The forward pass over flat `rows`, which are `steps` of each lane, time-major."""
    first = tf.reshape(rows.first, (steps, -1))
    outputs = policy.forward(rows.observation, state, first, rows.active, **options)
    records = [tf.reshape(each, (*first.shape, each.shape[-1])) for each in outputs.state]
    return outputs, StateHistory(policy.state_windows[: len(state)], state, records)


class Sweep:
    """Make one for each trace, since it holds the buffer's present sizes."""

    def __init__(
        self,
        policy: Policy,
        buffer: Buffer,
        settings: BatchSettings,
        critic: bool = True,
        dropout: bool = True,
    ) -> None:
        self._policy, self._buffer, self._critic = policy, buffer, critic
        self._dropout = dropout
        parts = slice(None) if critic else policy.actor_states
        self._state_sizes, self._windows = policy.state_sizes[parts], policy.state_windows[parts]
        recurrent = bool(self._state_sizes)
        self.sizes = sizes = BatchSizes.of(settings, buffer.capacity, buffer.lanes, recurrent)
        enough = SWEPT_ROWS if private.in_xla() else _SWEPT_WITHOUT_XLA
        rows = settings.microbatch_size or max(sizes.minibatch * sizes.length, enough)
        #: The most in one forward pass.
        self.rows = rows if recurrent else min(rows, enough)
        #: The chunks that start at one time.
        self._width = buffer.lanes if recurrent else sizes.chunks

    def run(self, read: Reader, size: int, start: State) -> tuple[tf.Tensor, StateHistory]:
        """What `read` gives, as [time, lane, size], and the states along the way.

        The last parts of the state run on from `start` through the whole lane. Those that `start`
        leaves out begin each chunk from the stored state, as in the update.
        """
        buffer, width = self._buffer, self._width
        columns = [size, *map(record_size, self._state_sizes, self._windows)]
        stored = len(self._state_sizes) - len(start)

        def block(memory: State, index: tf.Tensor) -> tuple[State, tf.Tensor]:
            def piece(lanes: tf.Tensor) -> tf.Tensor:
                own = [tf.gather(part, lanes) for part in memory]
                return tf.transpose(self._chunks(index * width + lanes, own, read), (1, 0, 2))

            chunks = max(1, self.rows // self.sizes.length)
            packed = tf.transpose(in_pieces(piece, width, chunks), (1, 0, 2))
            records = tf.split(packed, columns, axis=-1)[1 + stored :]
            return StateHistory(self._windows[stored:], memory, records).last(), packed

        blocks = self.sizes.chunks // width
        _, packed = block(start, 0) if blocks == 1 else scan(block, start, tf.range(blocks))
        packed = tf.reshape(packed, (-1, buffer.lanes, sum(columns)))[: buffer.capacity]
        values, *records = tf.split(packed, columns, axis=-1)
        unused = [tf.zeros((buffer.lanes, n)) for n in self._state_sizes[:stored]]
        return values, StateHistory(self._windows, [*unused, *start], records)

    def _chunks(self, chunks: tf.Tensor, memory: Sequence[tf.Tensor], read: Reader) -> tf.Tensor:
        """[length, chunks, columns]: what `read` gives, followed by the states' records."""
        buffer, sizes = self._buffer, self.sizes
        keys = [key for key in buffer if key.partition("/")[0] in _READ]
        if not self._dropout:
            keys = [key for key in keys if key != f"observation/{DROPOUT_SEED}"]
        rows, _ = buffer.chunk_rows(chunks, sizes.length)
        stored = len(self._state_sizes) - len(memory)
        state = [*(buffer.chunk_states(chunks, rows[0])[:stored] if stored else ()), *memory]

        def segment(state: State, rows: tf.Tensor) -> tuple[State, tf.Tensor]:
            some = Rollout.from_keys(buffer.take(rows, keys))
            outputs, history = forward_rows(
                self._policy, some, sizes.segment, state, critic=self._critic
            )
            return history.last(), tf.concat([read(some, outputs), *outputs.state], axis=1)

        segments = in_segments(rows, sizes.segment)
        whole = sizes.segment == sizes.length
        _, packed = segment(state, segments[0]) if whole else scan(segment, state, segments)
        return tf.reshape(packed, (-1, chunks.shape[0], packed.shape[-1]))[: sizes.length]
