"""The gradient of a loss over a sequence, with the activations of only one segment at a time.

A first pass keeps the state at the start of each segment. A second goes backwards and computes each
segment again, handing the gradient of its starting state to the one before (Chen et al. 2016).
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfppo.maths.loops import scan
from tfppo.networks.memory.recurrent import State
from tfppo.ppo.terms import Tensors

#: The gradient by trainable variable, and each named value's sum over the rows, [experts].
Gradient = tuple[list[tf.Tensor], Tensors]
#: From a segment and the state before it to its loss, its sums and the state after it.
SegmentLoss = Callable[[Tensors, State], tuple[tf.Tensor, Tensors, State]]


def differentiate(
    loss_of: SegmentLoss,
    segment: Tensors,
    state: State,
    sources: Sequence[tf.Variable],
    d_after: State | None = None,
) -> tuple[Gradient, State]:
    """For one segment. With the gradient `d_after` of later ones, also that of its `state`."""
    watched = [*sources, *(() if d_after is None else state)]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(watched)
        loss, sums, after = loss_of(segment, state)
        for part, later in zip(after, d_after or (), strict=False):
            loss += tf.reduce_sum(part * later)
    gradient = tape.gradient(loss, watched, unconnected_gradients="zero") if watched else []
    dense = list(map(tf.convert_to_tensor, gradient))  # That of an embedding is sparse.
    return (dense[: len(sources)], sums), dense[len(sources) :]


def through_time(
    loss_of: SegmentLoss,
    segments: Tensors,
    state: State,
    sources: Sequence[tf.Variable],
    to: Gradient,
) -> Gradient:
    """Adds the gradient of all `segments`, which are stacked on a first axis, `to` a total."""

    def forwards(state: State, segment: Tensors) -> tuple[State, State]:
        return loss_of(segment, state)[2], state

    def backwards(
        carry: tuple[Gradient, State], now: tuple[Tensors, State]
    ) -> tuple[tuple[Gradient, State], tuple[()]]:
        (total, d_after), (segment, state) = carry, now
        gradient, d_state = differentiate(loss_of, segment, state, sources, d_after)
        d_state = [tf.ensure_shape(d, part.shape) for d, part in zip(d_state, state, strict=True)]
        return (tf.nest.map_structure(tf.add, total, gradient), d_state), ()

    _, starts = scan(forwards, state, segments, [tf.float32] * len(state))
    carry = to, list(map(tf.zeros_like, state))
    (total, _), _ = scan(backwards, carry, (segments, starts), (), reverse=True)
    return total
