"""Runs any Keras RNN cell over rows, resetting it where episodes start.

Keras' own `RNN` layer cannot reset in mid-sequence.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfppo.backend import private
from tfppo.config.imports import label, parameters, required_parameters
from tfppo.errors import UsageError
from tfppo.maths.loops import merge_axes, scan, where_rows
from tfppo.networks.inputs.preprocessor import PROBE_ROWS
from tfppo.networks.layer import flatten
from tfppo.networks.memory.state_history import to_record
from tfppo.networks.user_network import cause_of

#: A Keras RNN cell, or a function or class that makes one, from nothing or from a width.
CellLike: TypeAlias = keras.Layer | Callable[..., keras.Layer]
State = list[tf.Tensor]


def make_cell(cell: CellLike, units: int) -> keras.Layer:
    name = label(cell)
    if callable(cell) and not isinstance(cell, keras.Layer):
        required = required_parameters(cell)
        if len(required) > 1:
            raise UsageError(
                f"The memory {name} cannot be made without {', '.join(required)}. Write a function "
                "that takes no argument, or only the width."
            )
        by_name = not required and "units" in parameters(cell)
        cell = cell(units) if required else cell(units=units) if by_name else cell()
    is_cell = isinstance(cell, keras.Layer) and hasattr(cell, "state_size")
    if not is_cell or isinstance(cell, keras.layers.RNN):
        raise UsageError(
            f"The memory {name} must be a Keras RNN cell, such as keras.layers.GRUCell: a layer "
            "with a state_size, whose call(x, states) returns its output [rows, features] and its "
            "next states."
        )
    private.reseed_initializers(cell)
    return cell


class RecurrentCore:
    """One cell, whose states are kept flat, [lanes, size], and counted from its initial state.

    So zeros start an episode for any cell, in the buffer, in `act` and in an export.

    A cell may offer `unroll(x, states, first, advance)` as a faster pass over `x` [time, lanes,
    features]. It zeroes the states before the steps in `first` [time, lanes], keeps them on steps
    that are not in `advance`, unless that is None, and returns the outputs and the states after
    every step.

    A cell with `unroll` may also have a `window`. Its one state is then that many entries, oldest
    first, and each step adds an entry. `unroll` returns each step's entry in place of its state,
    and the buffer keeps states only where chunks begin.
    """

    def __init__(self, cell: keras.Layer, features: int) -> None:
        self.cell, name = cell, f"The memory {label(cell)}"
        self._has_initial = hasattr(cell, "get_initial_state")
        self.window: int = getattr(cell, "window", 0) if hasattr(cell, "unroll") else 0
        try:
            if not cell.built:  # As keras.layers.RNN does.
                cell.build((None, features))
            self._form = self._initial(PROBE_ROWS)
            output, after = cell(tf.zeros((PROBE_ROWS, features)), self._form)
        except Exception as error:
            raise UsageError(
                f"{name} failed on an input of [rows, {features}] and its initial states. It must "
                f"return its output and its next states. {cause_of(error)}"
            ) from error
        self._shapes = [tuple(x.shape[1:]) for x in tf.nest.flatten(self._form)]
        found = [list(getattr(x, "shape", ())) for x in tf.nest.flatten(after)]
        if found != (expected := [[PROBE_ROWS, *shape] for shape in self._shapes]):
            raise UsageError(
                f"{name} returned states of the shapes {found} for {PROBE_ROWS} rows. Its "
                f"state_size promises {expected}."
            )
        if not tf.is_tensor(output) or output.shape[:1] != [PROBE_ROWS]:
            found = list(getattr(output, "shape", ()))
            raise UsageError(f"{name} returned an output of {found}. Expected [rows, features].")
        self.output_size = flatten(output).shape[1]
        self.state_sizes = [math.prod(shape) for shape in self._shapes]
        if self.window and (self.state_sizes[1:] or self.state_sizes[0] % self.window):
            raise UsageError(
                f"{name} has a window of {self.window}, so it must have one state, whose size is a "
                f"multiple of that. Its sizes are {self.state_sizes}."
            )

    def __call__(
        self, x: tf.Tensor, state: State, first: tf.Tensor | None, advance: tf.Tensor | None
    ) -> tuple[tf.Tensor, State]:
        """The output and the state after each row of `x` [rows, features], starting from `state`.

        With `first` [time, lanes], the rows are that many steps of every lane. Without, they are
        one step. Only the rows in `advance` change the state. For sequences, the states come as
        the records of a `StateHistory`.
        """
        if first is None:
            return self._step(x, state, advance)
        x = tf.reshape(x, (*first.shape, x.shape[-1]))
        advance = None if advance is None else tf.reshape(advance, first.shape)
        outputs, after = getattr(self.cell, "unroll", self._unroll)(x, state, first, advance)
        if self.window:
            after = [to_record(after[0], first, advance)]
        return merge_axes(outputs), list(map(merge_axes, after))

    def _step(
        self, x: tf.Tensor, state: State, advance: tf.Tensor | None
    ) -> tuple[tf.Tensor, State]:
        rows = x.shape[0] or tf.shape(x)[0]
        origin = tf.nest.flatten(self._initial(rows)) if self._has_initial else [0.0] * len(state)
        shaped = [
            tf.reshape(part, (-1, *shape)) + start
            for part, shape, start in zip(state, self._shapes, origin, strict=True)
        ]
        output, after = _in_float32(self.cell(x, tf.nest.pack_sequence_as(self._form, shaped)))
        after = [
            flatten(new - start) for new, start in zip(tf.nest.flatten(after), origin, strict=True)
        ]
        if advance is not None:
            after = [where_rows(advance, new, old) for new, old in zip(after, state, strict=True)]
        return flatten(output), after

    def _unroll(
        self, x: tf.Tensor, state: State, first: tf.Tensor, advance: tf.Tensor | None
    ) -> tuple[tf.Tensor, State]:
        def step(state: State, now: dict[str, tf.Tensor]) -> tuple[State, Any]:
            state = [tf.where(now["first"][:, None], 0.0, part) for part in state]
            output, after = self._step(now["x"], state, now.get("advance"))
            return after, (output, after)

        inputs = {"x": x, "first": first} | ({} if advance is None else {"advance": advance})
        return scan(step, list(state), inputs, (tf.float32, [tf.float32] * len(state)))[1]

    def _initial(self, rows: int | tf.Tensor) -> Any:
        if self._has_initial:
            return _in_float32(self.cell.get_initial_state(rows))
        return _zeros(self.cell.state_size, rows, top=True)


def _in_float32(tensors: Any) -> Any:
    return tf.nest.map_structure(lambda x: tf.cast(x, tf.float32), tensors)


def _zeros(
    size: int | Sequence[int] | tf.TensorShape, rows: int | tf.Tensor, top: bool = False
) -> Any:
    """As in Keras, a list has one entry per state. An entry is a size or a shape."""
    if isinstance(size, Sequence) and not isinstance(size, tf.TensorShape) and top:
        return [_zeros(each, rows) for each in size]
    zeros = tf.zeros((rows, *(size if isinstance(size, Sequence | tf.TensorShape) else [size])))
    return [zeros] if top else zeros
